#!/usr/bin/env bash
# Compares the exported API of every module with its record in api/.
#
#   api.sh          fails on any difference
#   api.sh record   records additions; an incompatible change still fails
set -euo pipefail
cd "$(dirname "$0")/.."

repo=$PWD
root=$(go list -m)
apidiff=$(cd verify && go tool -n apidiff)
status=0
seen=" "

fail() {
	echo "$*" >&2
	status=1
}

# The other modules hold only commands and checks, which nothing can import.
for dir in . contrib/*/; do
	cd "$repo/$dir"
	packages=$(go list -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./...)
	for package in $packages; do
		# ring and atomicbucket serve only weir's own tables, and promise nothing to users.
		case $package in */internal/* | */internal | "$root/ring" | "$root/atomicbucket") continue ;; esac
		record=$repo/api/$(basename "$package").api
		seen+="$record "
		changes="a new package"
		if [ -f "$record" ]; then
			changes=$("$apidiff" "$record" "$package")
		fi
		if [[ $changes == *"Incompatible changes"* ]]; then
			fail "$package would break its users: $changes"
		elif [ -n "$changes" ] && [ "${1:-}" = record ]; then
			GOFLAGS=-trimpath "$apidiff" -w "$record" "$package" # with no paths of this machine
		elif [ -n "$changes" ]; then
			fail "$package has more than is recorded; if users need it, run \`make api-record\`: $changes"
		fi
	done
done
for record in "$repo"/api/*.api; do
	[[ $seen == *" $record "* ]] || fail "the package of $record is gone, which would break its users"
done
exit "$status"
