#!/usr/bin/env bash
# Makes each contrib module require the root module at HEAD. `go get` ignores their
# replace lines, so that version is what users build against.
set -euo pipefail
cd "$(dirname "$0")/.."

root=$(go list -m)
version=v0.0.0-$(TZ=UTC git show -s --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=%cd-%h HEAD)
for dir in contrib/*/; do
	(cd "$dir" && go mod edit -require "$root@$version")
done
bash scripts/each-module.sh go mod tidy
echo "pinned $version; commit the go.mod files"
