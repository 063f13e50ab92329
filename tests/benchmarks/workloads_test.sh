#!/bin/bash
# Every workload on each of the given transports: it runs clean, and its report fits the schema.
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/common.sh"

for transport in "${@:2}"; do
  run() {
    local report=$transport-$1.json
    "$bench" "$@" --transport "$transport" --verify on --json - > "$report" 2> log || fail "$(cat log)"
    check "$report" ".workload == \"$1\" and .errors == [] and .results.completed > 0"
    check "$report" '.results | .failed + .corrupted + .duplicated == 0 and .latency_us.p50 > 0'
  }
  run small_rpc_tput --calls 5000 --num_threads 2 --drop_prob 0.01 --numa_0_ports 0 --numa_1_ports 1,3
  check "$transport-small_rpc_tput.json" '[.processes[].threads[].results.completed] == [1250, 1250, 1250, 1250]'
  run large_rpc_tput --calls 2 --profile victim --num_processes 3 --drop_prob 0.01
  check "$transport-large_rpc_tput.json" '.results | .retransmissions > 0 and .traffic.incast.completed == 2'
  expect 0 "stream: 20000 messages" "$bench" stream --transport "$transport" --calls 20000 --verify on \
    --num_server_threads 2 --num_client_threads 2 --drop_prob 0.01 --json "$transport-stream.json"
  check "$transport-stream.json" '.results | .goodput_gbps > 0 and .latency_us.p50 == null'
  [[ $transport == dpdk ]] && continue
  run latency "${short[@]}"
  run server_rate "${short[@]}" --sessions 20 --idle_sessions 200
  run congestion --calls 20 --incast_req_size 100000
  for greedy in workers bulk memory slots none; do
    run isolation --greedy "$greedy" --calls 20 --warmup_ms 0 --rate 1000 --timeout_ms 10000 \
      --greedy_concurrency 8 --greedy_req_size 100000
    check "$transport-isolation.json" '.results | .latency_us.count == 20 and .traffic.victim.completed == 20'
  done
  # Each call takes longer than its deadline, which fails the run unless that is expected.
  late=(server_rate --transport "$transport" --handler workers --handler_us 5000 --timeout_ms 2 --rate 1000)
  expect 1 "a call to process 0 failed" "$bench" "${late[@]}" --calls 20
  expect 0 "missed the deadline" "$bench" "${late[@]}" --calls 20 --expect_overload --json late.json
  check late.json '.results | .completed + .failed == 0 and (.overload | .refused + .missed_deadline == 20)'
done
validate ./*.json
