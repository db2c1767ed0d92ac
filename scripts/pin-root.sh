#!/usr/bin/env bash
# Makes each contrib module require this repository's modules at HEAD. `go get` ignores their
# replace lines, so that version is what users build against.
set -euo pipefail
cd "$(dirname "$0")/.."

root=$(go list -m)
version=v0.0.0-$(TZ=UTC git show -s --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=%cd-%h HEAD)
for dir in contrib/*/; do
	# Each replaces the modules of this repository that it needs.
	for module in $(grep -o "$root[^ ]* =>" "$dir/go.mod" | cut -d' ' -f1); do
		(cd "$dir" && go mod edit -require "$module@$version")
	done
done
bash scripts/each-module.sh go mod tidy
echo "pinned $version; commit the go.mod files"
