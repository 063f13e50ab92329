#!/bin/bash
# Usage: in-guest soft_roce_test.sh BIN_DIRECTORY CONFORMANCE LID_SHIM READS [STEP...]
#
# Everything that needs real libibverbs, in one boot of the guest. The steps that are not run by
# default are in the verbs leg of tests/full/run.
set -euo pipefail
support=$(dirname "$0")/../../support
# shellcheck source=tests/support/shell.sh
. "$support/shell.sh"
# shellcheck source=tests/support/hello.sh
. "$support/hello.sh"
bin=$1 conformance=$2 lid_shim=$3 reads=$4
shift 4
report=$TMPDIR/report.json
clean='(.results | .completed > 0 and .failed + .corrupted + .duplicated == 0)'

# The emulator is slow to fill deep queues.
export LIBRPC_TRANSPORT=roce LIBRPC_VERBS_RECEIVE_QUEUE_PACKETS=256

# rxe1 and rxe2, on the two ends of a wire.
add_wire() {
  echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
  ip -batch - <<'END'
link add near mtu 4200 type veth peer name far mtu 4200
addr add 10.77.1.1/24 dev near
addr add 10.77.1.2/24 dev far
link set near up
link set far up
END
  rdma link add rxe1 type rxe netdev near
  rdma link add rxe2 type rxe netdev far
}

holds() { jq -e "$1" "$report" >/dev/null || fail "not true of the report: $1"$'\n'"$(<"$report")"; }

conform() {
  LIBRPC_SECURITY=${LIBRPC_SECURITY:-none} CONFORMANCE_SERVER="device=rxe1" \
    CONFORMANCE_CLIENT="device=rxe2" "$conformance" "$@"
}

# A number of calls, where a time would leave the result to the host's load.
bench() {
  local log
  log=$("$bin/rpc-bench" "$@" --verify on --peer_timeout_ms 60000 2>&1) || fail "rpc-bench $*: $log"
}

# One process at each end of the wire.
bench_across() {
  local hosts=(--hosts "127.0.0.1:31850,127.0.0.1:31950")
  bench "$@" "${hosts[@]}" --process_id 0 --device near &
  bench "$@" "${hosts[@]}" --process_id 1 --device far --json "$report"
  wait $!
}

step_survey() {
  "$bin/rpc-info" --json >"$report"
  holds '.transports[] | select(.name == "roce") | .available and (.devices[] |
    select(.name == "rxe2") | .state == "active" and .interface == "far" and .mtu == 4096 and
    .speed_gbps == null and any(.gids[]; .gid == "10.77.1.2" and .type == "RoCE v2 over IPv4"))'
}

step_roce() { conform; }

step_ipv6() {
  LIBRPC_VERBS_GID_INDEX=0 "$conformance" "each client has one route*"
}

step_infiniband() {
  local -x LIBRPC_TRANSPORT=infiniband
  LD_PRELOAD=$lid_shim conform '~[heavy]'
  LD_PRELOAD=$lid_shim LIBRPC_VERBS_GRH=on conform "each client has one route*"
}

# The steps that use one port show that it needs no credentials.
step_security() {
  local message
  start_hello_server "$bin" LIBRPC_DEVICE=near
  message=$(call_hello_server "$bin" LIBRPC_DEVICE=far LIBRPC_SECURITY=none 2>&1) &&
    fail "a server with no credentials answered another port"
  [[ $message == *key_file* ]] || fail "a call from another port gave: $message"
  stop_hello_server
  LIBRPC_SECURITY=psk conform "messages around each change*,a server calls its client*"
}

step_bench() {
  bench small_rpc_tput --transport roce --num_processes 2 --calls 2000 --json "$report"
  holds "$clean"' and .config.device.value == "rxe0" and .config.verbs_gid_index.value == 1'
}

step_netem() {
  local end
  for end in near far; do
    tc qdisc add dev $end root netem loss 3% delay 2ms 1ms reorder 25%
  done
  conform '[call]~[heavy]'
  bench_across large_rpc_tput --req_size 200000 --resp_size 200000 --calls 10
  holds "$clean"' and .results.retransmissions > 0 and .processes[0].threads[0].counters.zero_copy_sends > 0'
  for end in near far; do tc qdisc del dev $end root; done
}

step_reads() { "$reads" '[intact]'; }

step_reads_infiniband() { LIBRPC_TRANSPORT=infiniband LD_PRELOAD=$lid_shim "$reads" 'bodies go by READ*'; }

step_reads_with_loss() {
  local end
  for end in near far; do tc qdisc add dev $end root netem loss 3%; done
  bench_across large_rpc_tput --req_size 1000000 --resp_size 1000000 --calls 10
  holds "$clean"' and all(.processes[].threads[0].counters; .direct_transfers > 0)'
  jq -c '.processes[].threads[0].counters | {direct_transfers, direct_fallbacks}' "$report"
  tc -s qdisc show dev near | grep -q 'dropped [1-9]' || fail "netem dropped nothing"
  for end in near far; do tc qdisc del dev $end root; done
}

# The wire stops passing large packets from rxe1 after 500 kB, so a body is sure to be under way.
step_killed_peers() {
  local victim
  for victim in sender receiver; do
    nft -f - <<'END'
table ip cut {
  chain in {
    type filter hook input priority 0
    iifname far udp dport 4791 ip length > 1000 quota over 500 kbytes drop
  }
}
END
    "$reads" "[killed_$victim]"
    nft delete table ip cut
  done
}

step_ecn() {
  nft -f - <<'END'
table ip marks {
  chain in {
    type filter hook input priority 0
    udp dport 4791 ip dscp 26 ip ecn ect0 ip ecn set ce
  }
}
END
  bench_across server_rate --calls 500 --cc dcqcn --verbs_traffic_class 104
  holds "$clean"' and .processes[0].threads[0].counters.marked_packets > 0'
  nft delete table ip marks
}

step_port_down() {
  local message
  local -x LIBRPC_SECURITY=none
  start_hello_server "$bin" LIBRPC_DEVICE=near
  call_hello_server "$bin" LIBRPC_DEVICE=far
  ip link set near down
  message=$(call_hello_server "$bin" 2>&1) && fail "a call went through a port that is down"
  [[ $message == *"RDMA port has failed"* ]] || fail "a port that is down gave: $message"
  ip link set near up
  for _ in {1..20}; do call_hello_server "$bin" LIBRPC_DEVICE=far 2>/dev/null && break; done
  call_hello_server "$bin" LIBRPC_DEVICE=far
  stop_hello_server
}

step_memlock() {
  local message
  message=$(prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock "$bin/rpc-hello-server" 2>&1) &&
    fail "an endpoint started with no memory to pin"
  [[ $message =~ "memlock limit is 65536 bytes, and this needs about "([0-9]+) ]] ||
    fail "a low limit gave: $message"
  # The figure must be enough.
  start_hello_server "$bin" prlimit --memlock="${BASH_REMATCH[1]}" setpriv --bounding-set=-ipc_lock
  call_hello_server "$bin"
  stop_hello_server
}

# Prints a figure, and requires only what does not depend on the host's speed.
step_idle() {
  local cpu_ns_before turns_before cpu_ns turns
  start_hello_server "$bin"
  call_hello_server "$bin"
  sleep 0.5
  read -r cpu_ns_before _ turns_before <"/proc/$hello_pid/schedstat"
  [ "$cpu_ns_before" -gt 0 ] || fail "this kernel does not account for CPU time"
  sleep 2
  read -r cpu_ns _ turns <"/proc/$hello_pid/schedstat"
  echo "an idle server used $(((cpu_ns - cpu_ns_before) / 1000)) us of CPU in 2 s," \
    "and woke $((turns - turns_before)) times"
  [ $((cpu_ns - cpu_ns_before)) -lt 1000000000 ] || fail "an idle server spins"
  call_hello_server "$bin"
  stop_hello_server
}

add_wire
[ $# -gt 0 ] || set -- survey roce ipv6 infiniband security bench reads netem ecn memlock idle port_down
for step; do
  echo "[$SECONDS s] $step"
  "step_$step"
done
echo "[$SECONDS s] done"
