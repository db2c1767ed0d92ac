#!/usr/bin/env bash
# Measures weir beside its peers, and writes raw.txt, benchstat.txt, report.md
# and chart.svg to $OUT (default bin/bench).
#
#   bench.sh         the set behind the targets and the chart
#   bench.sh full    every benchmark, and -cpu 1,2,4,8
#
# A round runs the whole set once, so that a noisy minute touches every
# implementation alike. ROUNDS, HUGE_ROUNDS (those that include 10 million keys)
# and BENCHTIME override the defaults.
set -euo pipefail
cd "$(dirname "$0")/.."

case "${1:-targets}" in
targets)
	serial='Keyed/./keys=(1K|1M)$/key=16B/uniform/grant'
	serial+='|Keyed/=(weir|weir-batch|floor|sethvargo|throttled|xrate-mutex)$/keys=1M/key=36B'
	serial+='|Algorithm/sliding-window/=(weir|httprate)$|Single/./grant'
	parallel='Parallel/=(weir|floor)$/keys=1M|Parallel/=(weir|floor)$/keys=1$/././deny'
	cpus=1,2
	;;
full)
	serial='Keyed/./keys=(1|1K|1M)$|NewKeys|Algorithm|Single'
	parallel=Parallel
	cpus=1,2,4,8
	;;
*)
	echo "usage: bench.sh [targets|full]" >&2
	exit 2
	;;
esac

rounds=${ROUNDS:-6}
out=${OUT:-bin/bench}
mkdir -p "$out"
out=$(cd "$out" && pwd)
cd bench
go test -c -o "$out/bench.test" .

run() {
	"$out/bench.test" -test.run '^$' -test.benchtime "${BENCHTIME:-200ms}" "$@" | tee -a "$out/raw.txt"
}

: >"$out/raw.txt"
for ((round = 1; round <= rounds; round++)); do
	echo "round $round of $rounds, at ${SECONDS}s" >&2
	run -test.bench "$serial"
	run -test.bench 'Engine$' -test.cpu 1
	run -test.bench "$parallel" -test.cpu "$cpus"
	if ((round <= ${HUGE_ROUNDS:-1})); then
		run -test.bench 'Keyed/./keys=10M'
	fi
done

go tool benchstat -filter '.unit:ns/op' "$out/raw.txt" | tee "$out/benchstat.txt"
go run ./cmd/report -svg "$out/chart.svg" <"$out/raw.txt" | tee "$out/report.md"
echo "wrote $out in ${SECONDS}s" >&2
