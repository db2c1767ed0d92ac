#!/usr/bin/env bash
# Writes CPU, allocation and mutex profiles of the main benchmarks to bin/profile,
# and prints their top entries. Arguments go to the benchmarks, as in
# -test.short or -test.benchtime=5s.
set -euo pipefail
cd "$(dirname "$0")/.."

out=bin/profile
flags=("$@")
mkdir -p "$out"
go -C bench test -c -o "../$out/bench.test" .

# profile KIND NAME PATTERN [PPROF FLAGS]: each profile has a run to itself, so
# that collecting one does not show in another.
profile() {
	local file="$out/$2.$1.prof"
	printf '\n== %s\n' "$file"
	"$out/bench.test" -test.run '^$' -test.bench "$3" -test.benchtime 2s \
		"-test.$1profile" "$file" ${flags[@]+"${flags[@]}"} | tee "$out/$2.$1.txt"
	if ! grep -q 'ns/op' "$out/$2.$1.txt"; then
		echo "no benchmark matches $3" >&2
		exit 1
	fi
	go tool pprof -top -nodecount 12 "${@:4}" "$out/bench.test" "$file"
}

# The timed calls are those under impl.Run; the rest is filling the table.
timed=(-focus 'impl\.Run' -relative_percentages)
weir='impl=weir$'
large='keys=(1M|10K)$' # 10K under -test.short
grants='dist=uniform/path=grant'

profile cpu allow-1k "Keyed/$weir/keys=1K/key=16B/$grants" "${timed[@]}"
profile cpu allow-1m "Keyed/$weir/$large/key=16B/$grants" "${timed[@]}"
profile cpu allow-1m-36b "Keyed/$weir/$large/key=36B/$grants" "${timed[@]}"
profile cpu batch-1m "Keyed/impl=weir-batch/$large/key=16B/$grants" "${timed[@]}"
profile cpu sliding-window "Algorithm/alg=sliding-window/$weir" "${timed[@]}"
profile cpu single "Single/$weir/path=grant"
profile mem new-keys "NewKeys/$weir" -sample_index alloc_space
profile mutex parallel "Parallel/$weir"
