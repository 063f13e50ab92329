#!/bin/bash
# Processes that are started one by one, each in a network namespace of its own.
# shellcheck source=tests/benchmarks/three_hosts.sh
source "$(dirname "$0")/three_hosts.sh"

# Process 0 starts last, and learns the flags from the others.
start 2 server_rate --process_file processes --calls 1000 --resp_size 3000 --verify on
start 1 server_rate --process_file processes
sleep 0.2
start 0 server_rate --process_file processes
ends 0 server_rate: 0 1 2
check 1.json '[.processes[].id] == [1] and .results.completed == 500 and .config.resp_size.value == 3000'
check 0.json '[.processes[].id] == [0] and .results.completed == 0'
check 0.json '.processes[0].threads[0].address == "10.7.0.1:31850"'

pair=(--hosts "10.7.0.1:31850,10.7.0.2:31850")
start 0 latency "${pair[@]}" --merge on
start 1 latency "${pair[@]}" --baseline --test_ms 200 --warmup_ms 0
ends 0 latency: 0 1
check 0.json '[.processes[].id] == [0, 1] and .results.completed > 0'
check 0.json '.config.test_ms.value == 200 and (.samples | length) == 10'
check 0.json '.baseline | .method == "bare transport" and .latency_us.p50 > 0'
validate 0.json 1.json

# Times may differ unless the results are merged.
start 0 latency "${pair[@]}" --test_ms 300
start 1 latency "${pair[@]}" --test_ms 200
ends 0 "RPCs/s served" 0
ends 0 latency: 1
start 0 latency "${pair[@]}" --test_ms 300 --merge on
start 1 latency "${pair[@]}" --test_ms 200
ends 1 "process 1 has --test_ms 200, but another has 300" 0 1

start 0 latency "${pair[@]}" --req_size 8
start 1 latency "${pair[@]}" --req_size 9
ends 1 "process 1 has --req_size 9, but another has 8" 0 1

start 1 latency "${pair[@]}" --start_timeout_ms 200
ends 1 "process 0 (10.7.0.1:31850) did not start" 1
start 1 latency --process_file processes
start 0 latency --process_file processes --start_timeout_ms 1500
ends 1 "process 2 (10.7.0.3:31850) did not start" 0 1
grep -q "waiting for" 0.log || fail "process 0 waited in silence"

for victim in 2 0; do
  for id in 0 1 2; do
    start "$id" latency --process_file processes --think_us 1000 --test_ms 600000 --sample_ms 20
  done
  await grep -qs RPCs/s 1.log
  disown "${launchers[victim]}"
  kill -KILL "${launchers[victim]}"
  ends 1 "process $victim " 1 $((2 - victim))
  check 1.json '.errors != [] and [.processes[].id] == [1]'
done
