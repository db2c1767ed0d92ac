EACH := bash scripts/each-module.sh

# Where scripts/install-redis.sh and install-proxies.sh may have put their programs.
export PATH := $(PATH):$(CURDIR)/bin/redis/bin:$(CURDIR)/bin/proxies/bin

.PHONY: quick test-purego test-386 cross portable-all api api-record check-install bench-fleet bench-load bench-server profile bench-guard bench bench-race bench-once test lint check format vet build portable soak mutants
.NOTPARALLEL:

# Every test of every module, under the race detector.
test:
	@bash scripts/test.sh

# Needs golangci-lint; .ci/run installs the pinned version. Each checkout has a cache of its
# own: cached findings name their files by full path, and golangci-lint reads //nolint
# comments from those files, which may be gone if they were another checkout's.
lint: export GOLANGCI_LINT_CACHE := $(HOME)/.cache/golangci-lint-weir/$(firstword $(shell pwd | cksum))
lint:
	@$(EACH) golangci-lint run --allow-parallel-runners --config "$(CURDIR)/.golangci.yml" ./...

# What CI runs.
check: format vet build lint api test-386 test-purego test bench-once cross

# Fails if the exported API differs from its record in api/.
api:
	@bash scripts/api.sh

api-record:
	@bash scripts/api.sh record

format:
	@bash scripts/check-format.sh

vet:
	@$(EACH) go vet ./...

# Without -o, a module of one command would leave its program in the tree.
build:
	@$(EACH) go build -o /dev/null ./...

PLATFORMS := linux/arm64 darwin/arm64 windows/amd64

# The root module, which has all the code that depends on the machine: tested on 32
# bits and with no assembly, and compiled for other platforms.
portable: test-386 test-purego cross

test-386:
	GOARCH=386 go test ./...

# With no assembly, and so on the system's clock alone.
test-purego:
	go test -tags purego . ./internal/clock

cross:
	for p in $(PLATFORMS); do GOOS=$${p%/*} GOARCH=$${p#*/} go build -o /dev/null ./... || exit; done

# Every module compiled for them. Not in CI: gRPC and go-redis take minutes to build.
portable-all:
	for p in $(PLATFORMS); do GOOS=$${p%/*} GOARCH=$${p#*/} $(EACH) go build -o /dev/null ./... || exit; done

# Installs HEAD as a user would, from a git URL. Not in CI, since it needs the whole history.
check-install:
	@bash scripts/check-install.sh

# Five minutes on the real clock. Not in CI.
soak:
	cd verify && go run ./soak

# Breaks a copy of the code in several ways, and prints which checks notice. Not in CI.
mutants:
	cd verify && go run ./mutants

# weir beside its peers: tables and a chart in bin/bench. SET=full runs everything. Not in CI.
bench:
	@bash scripts/bench.sh $(SET)

# wrk against the middleware for 10 s. Needs wrk. Not in CI.
bench-load:
	cd bench && go run ./cmd/load

# weirserver in turns with a handler that does nothing, over HTTP and gRPC, for about 22 s.
# The aim is a share-% of 85. Not in CI.
bench-server:
	cd contrib/weirserver && go test -run '^$$' -bench '^BenchmarkServer$$' -benchtime 1x .

# Four processes with advances overload one limit on Redis for 10 s, and one is killed.
# ARGS='-beside COMMIT' adds a replica built from that commit. Not in CI.
bench-fleet:
	@bash scripts/install-redis.sh
	cd bench && go run ./cmd/fleet $(ARGS)

# The parallel benchmarks under the race detector, on small tables. Not in CI.
bench-race:
	cd bench && go test -race -short -run '^$$' -bench Parallel -benchtime 50x -cpu 1,2,4,8 .

# Every benchmark once, on small tables: it checks their verdicts, not their times.
bench-once:
	cd bench && go test -short -run '^$$' -bench . -benchtime 1x ./...
	go test -short -run '^$$' -bench . -benchtime 1x ./cmd/weir/...

# CPU, allocation and mutex profiles, in bin/profile. Not in CI.
profile:
	@bash scripts/profile.sh $(ARGS)

# Fails if the working tree is over 25% slower than the commit BASE. ARGS=-prove shows
# slowed builds failing. Not in CI.
BASE = HEAD
bench-guard:
	cd bench && go run ./cmd/guard -base '$(BASE)' $(ARGS)

# The root module alone, without the race detector: under two minutes warm.
quick: format
	go vet ./...
	go test -tags weirinvariants ./...
