#!/usr/bin/env bash
# Installs and runs both commands, and gets and tests each contrib module, as a user
# would: from a git URL, outside the checkout. It sees only what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/from-git.sh

repo=$PWD
commit=$(git rev-parse HEAD)
work=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; wait; rm -rf "$work"' EXIT
export GOBIN=$work

cd "$work"
go install "$root/cmd/weir@$commit"
go install "$root/contrib/weirserver@$commit"
./weir version | grep "${commit:0:12}"
./weirserver -version | grep "${commit:0:12}"

cp "$repo/examples/policy.yaml" .
./weir check policy.yaml >/dev/null
./weirserver -policy policy.yaml -snapshot usage.snap -http 127.0.0.1:0 -grpc '' -admin '' 2>server.log &
server=$!
for _ in $(seq 100); do
	address=$(sed -n 's/.*listening.*addr=//p' server.log)
	[ -z "$address" ] || break
	sleep 0.1
done
curl -fsS -d '{"tenant":"alice","route":"/search"}' "http://$address/v1/take" | grep '"allowed":true'

for dir in "$repo"/contrib/*/; do
	name=$(basename "$dir")
	mkdir "$work/$name"
	cd "$work/$name"
	go mod init user
	go get -t "$root/contrib/$name@$commit"
	go test -short "$root/contrib/$name"
done
echo "both commands and every contrib module install from $commit"
