#!/bin/bash
# Runs the stores on two hosts, with a key and without: across_hosts.sh RPC_KV [RPC_SMR]
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
# shellcheck source=tests/process/hosts.sh
source "$(dirname "$0")/../process/hosts.sh"
enter_namespace "$@"
command -v openssl > /dev/null || skip "openssl is not installed"
smr=${2:+$(realpath "$2")}
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/../benchmarks/common.sh"
kv=$bench
add_two_hosts
export LIBRPC_TRANSPORT=udp
(umask 077 && openssl rand -hex 32 > key && openssl rand -hex 32 > other_key)
near=(ip netns exec near)
far=(ip netns exec far)

# serve LOG COMMAND... starts a server, and adds it to `servers`.
servers=()
serve() {
  : > "$1"
  "${@:2}" >> "$1" 2>&1 &
  servers+=($!)
  await grep -q Listening "$1"
}

stop_servers() {
  kill "${servers[@]}"
  wait "${servers[@]}"
  servers=()
}

export RPC_KV_SERVER=10.9.0.2:31850
serve kv.log "${far[@]}" "$kv" serve --address $RPC_KV_SERVER
"${far[@]}" "$kv" put pear green
expect 1 LIBRPC_SECURITY=none "${near[@]}" "$kv" get pear
expect 1 LIBRPC_SECURITY=none "${near[@]}" "$kv" get pear --security none
await grep -q 'refused a session from 10.9.0.1.*key_file' kv.log
stop_servers

serve kv.log "${far[@]}" "$kv" serve --address $RPC_KV_SERVER --key_file key
"${near[@]}" "$kv" put pear green --key_file key
LIBRPC_KEY_FILE=key expect 0 green "${near[@]}" "$kv" get pear
expect 1 key_file "${near[@]}" "$kv" get pear --key_file other_key
"${near[@]}" "$kv" bench --keys 100 --test_ms 100 --warmup_ms 0 --key_file key --security auto \
  --json report.json > bench.log 2>&1 || fail "$(< bench.log)"
check report.json '.config.key_file.value == "key" and .results.completed > 0'
check report.json '.config.security == {value: "psk", source: "auto"}'
"${near[@]}" "$kv" metrics --key_file key > metrics.log
stop_servers
if grep -iFf key report.json ./*.log; then fail "rpc-kv showed its key"; fi

[[ -n $smr ]] || exit 0
export RPC_SMR_CLUSTER=10.9.0.1:31851,10.9.0.2:31852

# start_replicas [FLAG...]
start_replicas() {
  local flags=(--election_timeout_ms 100 "$@")
  serve 1.log "${near[@]}" "$smr" serve --id 1 --data_dir data1 "${flags[@]}"
  serve 2.log "${far[@]}" "$smr" serve --id 2 --data_dir data2 "${flags[@]}"
}

require_complaints() {
  await grep -q '^rpc-smr: .*replica 2.*LIBRPC_SECURITY=none' 1.log
  await grep -q '^rpc-smr: .*replica 1.*LIBRPC_SECURITY=none' 2.log
}

start_replicas
require_complaints
expect 1 LIBRPC_SECURITY=none "${near[@]}" "$smr" status
stop_servers

start_replicas --key_file key
"${near[@]}" "$smr" put colour blue --key_file key --timeout_ms 60000
expect 0 blue "${far[@]}" "$smr" get colour --key_file key --timeout_ms 60000
# A client that every replica refuses does not wait for a leader.
expect 1 key_file timeout 60 "${near[@]}" "$smr" get colour --timeout_ms 600000
expect 1 key_file timeout 60 "${near[@]}" "$smr" get colour --timeout_ms 600000 --key_file other_key
stop_servers

# Replicas that have data go straight to Raft, which would retry for ever in silence.
start_replicas
require_complaints
stop_servers
