#!/usr/bin/env bash
# Runs every test of every module. It uses the race detector wherever there is a C
# compiler for it, and installs redis-server if there is none. CI requires both.
set -euo pipefail
cd "$(dirname "$0")/.."

export PATH="$PATH:$PWD/bin/redis/bin:$PWD/bin/proxies/bin"
bash scripts/install-redis.sh

# Under this tag, the engine's records check their invariants.
flags=(-race -tags weirinvariants)
if [ "$(go env CGO_ENABLED)" != 1 ] && [ "${CI:-}" != true ]; then
	echo "no C compiler: testing without the race detector" >&2
	flags=(-tags weirinvariants)
fi
bash scripts/each-module.sh go test "${flags[@]}" ./...
# The race detector allocates, so the tests of memory run only without it.
go test -run 'Allocate|Memory' . ./engine ./freqcap
# The same goes for these, and the race detector has run only some of the conformance seeds.
(cd contrib/weirredis && go test -run 'Allocate|ConformanceOn' .)
# So do the simulations, which have one goroutine each.
go test ./internal/testing/overload
