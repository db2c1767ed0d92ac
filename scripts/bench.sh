#!/usr/bin/env bash
# Measures weir beside its peers, prints the table of targets, and writes raw.txt,
# benchstat.txt, report.md and chart.svg to $OUT (default bin/bench).
#
#   bench.sh         the set behind the targets and the chart
#   bench.sh small   the part of that set that has 1,000 keys
#   bench.sh full    every peer, workload and algorithm
#
# A round runs its set once, so that a noisy minute touches every implementation
# alike. ROUNDS, LARGE_ROUNDS (those that include a million keys) and BENCHTIME
# override the defaults. BASE=COMMIT also compares the restore of a snapshot with that commit's.
set -euo pipefail
cd "$(dirname "$0")/.."

peers='sethvargo|throttled|xrate-mutex' # the fastest at a million keys
small='Keyed/./keys=1K$|Refilled|Algorithm/of-1M|Middleware'
large="Keyed/=(weir|weir-batch|$peers)\$/keys=1M/key=16B/uniform/grant|NewKeys/=(weir|$peers)\$"
large+='|Algorithm/sliding-window$/=(weir|httprate)$'
once="Keyed/=(weir|weir-batch|$peers)\$/keys=1M/key=36B"
parallel='Parallel$/=(weir|floor)$/keys=1M'
large_rounds=${LARGE_ROUNDS:-3}
case "${1:-targets}" in
targets) ;;
small) large_rounds=0 ;;
full)
	small='Keyed/./keys=(1|1K)$|Refilled|Middleware|Single'
	large='Keyed/./keys=1M|NewKeys|Algorithm'
	once='Keyed/./keys=10M'
	parallel='Parallel$'
	;;
*)
	echo "usage: bench.sh [targets|small|full]" >&2
	exit 2
	;;
esac

rounds=${ROUNDS:-5}
out=${OUT:-bin/bench}
mkdir -p "$out"
out=$(cd "$out" && pwd)
if [[ -n ${BASE:-} ]]; then
	base=$(mktemp -d)
	trap 'rm -rf "$base"' EXIT
	git archive "$BASE" | tar -x -C "$base"
	go -C "$base/bench" test -c -o "$out/base.test" .
fi
cd bench
go test -c -o "$out/bench.test" .
go test -c -tags purego -o "$out/purego.test" .

# run BUILD RENAME PATTERN [FLAGS] adds results to raw.txt. RENAME is a sed script for their names.
run() {
	"$out/$1.test" -test.run '^$' -test.benchtime "${BENCHTIME:-100ms}" -test.bench "${@:3}" | sed "$2" >>"$out/raw.txt" ||
		{ tail -n 30 "$out/raw.txt" >&2 && exit 1; }
}
usual() { run bench '' "$@"; }
purego() { run purego 's|/impl=[^/]*|&+purego|' "$@"; }
restore() { run "$1" "s|^BenchmarkSnapshot/|&impl=$2/|" 'Snapshot/=1000000$/default' -test.benchtime 1x; }

: >"$out/raw.txt"
for ((round = 1; round <= rounds; round++)); do
	echo "round $round of $rounds, at ${SECONDS}s" >&2
	usual "$small"
	purego 'Keyed/=weir(-take|-batch)?$/keys=1K$|Refilled|Algorithm/of-1M|Middleware/=weir'
	usual 'Engine$/./=1K' -test.cpu 1
	purego 'Engine$/=weir$/=1K' -test.cpu 1
	usual ParallelOwnKeys -test.cpu 1,2,4,8
	purego ParallelOwnKeys/=weir -test.cpu 1,2
	if ((round <= large_rounds)); then
		usual "$large"
		purego 'Keyed/=weir(-batch)?$/keys=1M/key=16B/uniform/grant|NewKeys/=weir$|Algorithm/sliding-window$/=weir$'
	fi
done
if ((large_rounds > 0)); then
	echo "what is slow to fill, at ${SECONDS}s" >&2
	usual "$once"
	# These fill once for all their counts.
	usual 'Engine$/=(weir|xrate-one-entry)$/=1M/=tenant' -test.cpu 1 -test.count "$rounds"
	purego 'Engine$/=weir$/=1M/=tenant' -test.cpu 1 -test.count "$rounds"
	usual "$parallel" -test.cpu 1,2,4,8 -test.count "$rounds"
	purego 'Parallel$/=weir$/keys=1M' -test.cpu 1,2 -test.count "$rounds"
	if [[ -n ${BASE:-} ]]; then
		restore bench weir
		restore base base
	fi
fi

go tool benchstat -filter '.unit:ns/op' "$out/raw.txt" >"$out/benchstat.txt"
go run ./cmd/report -svg "$out/chart.svg" <"$out/raw.txt" >"$out/report.md"
awk '/^## / && ++headings == 2 { exit } 1' "$out/report.md"
echo "wrote $out in ${SECONDS}s" >&2
