#!/usr/bin/env bash
# Makes each contrib module require this repository's modules at HEAD, which is what users then
# build against. In the checkout, contrib/go.work puts the working tree in place of that version.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/from-git.sh

version=v0.0.0-$(TZ=UTC git show -s --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=%cd-%h HEAD)
for dir in contrib/*/; do
	for module in $(grep -o "$root[^ ]* v" "$dir/go.mod" | cut -d' ' -f1); do
		(cd "$dir" && go mod edit -require "$module@$version")
	done
done
sed -E "s/ v0\.0\.0-[^ ]+ =>/ $version =>/" contrib/go.work >contrib/go.work.new
mv contrib/go.work.new contrib/go.work
bash scripts/each-module.sh go mod tidy
echo "pinned $version; commit the go.mod, go.sum and go.work files"
