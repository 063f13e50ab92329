#!/bin/bash
# However a run on one machine ends, it says why and leaves no process behind.
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/common.sh"

is_gone() { [[ ! -e /proc/$1 || $(cut -d' ' -f3 "/proc/$1/stat" 2> /dev/null) == Z ]]; }

# Sets `launcher`, which leads a process group, and `members`.
start() {
  rm -f log report.json
  setsid "$bench" "$@" --transport udp --warmup_ms 0 --sample_ms 20 > log 2>&1 &
  launcher=$!
  await grep -qs RPCs/s log
  read -ra members < "/proc/$launcher/task/$launcher/children" || true
}

# ends STATUS TEXT
ends() {
  local status=0 member
  wait "$launcher" 2> /dev/null || status=$?
  [[ $status == "$1" ]] || fail "the exit status was $status: $(cat log)"
  grep -q "$2" log || fail "it did not say '$2': $(cat log)"
  for member in "${members[@]}"; do await is_gone "$member"; done
}

endless=(latency --think_us 1000 --num_processes 3 --test_ms 600000 --json report.json)

start "${endless[@]}"
[[ ${#members[@]} == 3 ]] || fail "it started ${#members[@]} processes"
kill -INT -- "-$launcher"
ends 1 interrupted
check report.json '.results.failed == 0 and .results.measured_seconds > 0 and (.processes | length) == 3'

start "${endless[@]}"
kill -TERM "${members[1]}"
ends 1 "process 1: the run was interrupted"

start "${endless[@]}"
kill -KILL "${members[2]}"
ends 1 "process 2 was killed by signal 9"
check report.json '[.processes[].id] == [0, 1]'

start "${endless[@]}" --peer_timeout_ms 3000
kill -STOP "${members[1]}"
ends 1 "process 1 has not answered"

start "${endless[@]}"
kill -KILL "$launcher"
ends 137 RPCs/s

rm -f report.json
{ "$bench" "${endless[@]}" --transport udp --sample_ms 20 2>&1 || true; } | head -n 1 > /dev/null
check report.json '.errors == ["the run was interrupted"]'

# A closed descriptor must not go to a socket, which would then get what is printed.
"$bench" latency --transport udp "${short[@]}" --json closed.json >&-
check closed.json '.errors == []'
"$bench" latency --transport shm "${short[@]}" --json closed.json <&- >&- 2>&-
check closed.json '.errors == []'
"$bench" latency --transport udp "${short[@]}" --json - >&- 2> log && fail "the report was lost"
grep -q "cannot write" log || fail "it did not say that the report was lost: $(cat log)"

printf 'workload latency\n--think_us 1000\n--test_ms 50 600000 50\n' > long.sweep
start sweep long.sweep --out kept
kill -TERM "$launcher"
ends 1 "of 3 runs were made"
check kept/00001.json '.errors == []'
grep -q ^latency kept/results.csv || fail "the interrupted sweep kept no table"

# Runs at the same moment get their own ports and folders.
printf 'workload latency\n--transport udp shm\n--calls 100\n' > same.sweep
sweeps=()
for _ in 1 2 3; do
  "$bench" sweep same.sweep > /dev/null &
  sweeps+=($!)
done
for sweep in "${sweeps[@]}"; do wait "$sweep" || fail "a concurrent sweep failed"; done
reports=(same-*/*.json)
[[ ${#reports[@]} == 6 ]] || fail "concurrent sweeps left ${reports[*]}"
