EACH := bash scripts/each-module.sh

.PHONY: test lint check format vet build
.NOTPARALLEL:

# Every test of every module, under the race detector.
test:
	@bash scripts/test.sh

# Needs golangci-lint; .ci/run installs the pinned version.
lint:
	@$(EACH) golangci-lint run --allow-parallel-runners --config "$(CURDIR)/.golangci.yml" ./...

# What CI runs.
check: format vet build lint test

format:
	@bash scripts/check-format.sh

vet:
	@$(EACH) go vet ./...

build:
	@$(EACH) go build ./...
