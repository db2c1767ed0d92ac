#!/usr/bin/env bash
# Installs the command, and gets and tests each contrib module, as a user would: from
# a git URL, outside the checkout, with no replace lines. It sees only what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."

repo=$PWD
root=$(go list -m)
commit=$(git rev-parse HEAD)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$repo.insteadOf" GIT_CONFIG_VALUE_0="https://$root"
export GOPRIVATE=$root GOBIN=$work GOWORK=off

cd "$work"
go install "$root/cmd/weir@$commit"
./weir check "$repo/examples/policy.yaml" >/dev/null

for dir in "$repo"/contrib/*/; do
	name=$(basename "$dir")
	mkdir "$work/$name"
	cd "$work/$name"
	go mod init user
	go get -t "$root/contrib/$name@$commit"
	go test -short "$root/contrib/$name"
done
echo "the command and every contrib module install from $commit"
