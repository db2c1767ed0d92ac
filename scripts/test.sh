#!/usr/bin/env bash
# Runs every test of every module. It needs only Go, and uses the race detector
# wherever there is a C compiler for it. CI requires the race detector.
set -euo pipefail
cd "$(dirname "$0")/.."

flags=(-race)
if [ "$(go env CGO_ENABLED)" != 1 ] && [ "${CI:-}" != true ]; then
	echo "no C compiler: testing without the race detector" >&2
	flags=()
fi
bash scripts/each-module.sh go test ${flags[@]+"${flags[@]}"} ./...
# The race detector allocates, so the tests of memory run only without it.
go test -run 'Allocate|Memory' . ./engine
