#!/bin/bash
# Runs two processes of four threads each over one memif link: threads.sh RPC_BENCH
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/../../benchmarks/common.sh"

# The long messages fill the rings, and go as chained mbufs into buffers that may be cleared first.
for load in "--calls 4000" "--calls 800 --msg_size 300001"; do
  # shellcheck disable=SC2086  # It holds several flags.
  "$bench" small_rpc_tput --transport dpdk --num_threads 4 $load --verify on \
    --peer_timeout_ms 60000 --json - >report.json 2>log || fail "$(cat log)"
  check report.json '.errors == [] and (.results | .failed + .corrupted + .duplicated == 0)'
  check report.json '[.processes[].threads[].results.completed] | length == 8 and all(. > 0)'
done
