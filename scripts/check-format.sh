#!/usr/bin/env bash
# Fails if gofmt would change a file; gofmt itself succeeds either way.
set -euo pipefail
cd "$(dirname "$0")/.."

files=$(gofmt -l .)
if [ -n "$files" ]; then
	printf 'run gofmt -w on:\n%s\n' "$files" >&2
	exit 1
fi
