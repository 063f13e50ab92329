#!/usr/bin/env bash
# Kills the leader of three processes under load, and then all of them.
# usage: end_to_end.sh RPC_SMR TRANSPORT
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/../../benchmarks/common.sh"
smr=$bench
export LIBRPC_TRANSPORT=$2 XDG_STATE_HOME=$PWD/state

# start ID [FLAGS]
start() {
  "$smr" serve --id "$@" > "$port.$1.log" 2>&1 &
  replicas[$1]=$!
}

# crash ID...
crash() {
  local id
  for id; do kill -KILL "${replicas[id]}"; done
  for id; do wait "${replicas[id]}" 2> /dev/null || true; done
}

data_of() { echo "$XDG_STATE_HOME/rpc-smr/127.0.0.1:$((port + $1 - 1))"; }

# The replicas must know each other's ports before they start, so this tries some.
start_cluster() {
  local id
  port=$((10000 + RANDOM % 20000))
  export RPC_SMR_CLUSTER=127.0.0.1:$port,127.0.0.1:$((port + 1)),127.0.0.1:$((port + 2))
  replicas=()
  for id in 1 2 3; do start $id; done
  for id in 1 2 3; do await grep -qs 'Listening\|^rpc-smr:' "$port.$id.log"; done
  [[ $(cat "$port".?.log | grep -c Listening) == 3 ]] && return
  kill "${replicas[@]}" 2> /dev/null
  return 1
}
start_cluster || start_cluster || start_cluster || fail "the replicas did not start: $(cat ./*.log)"

# Sets leader and applied.
leader_has_applied() {
  local line
  line=$("$smr" status 2> /dev/null | grep -n ' leader ' | head -n 1) || return
  leader=${line%%:*} applied=${line##* }
  ((applied >= $1))
}

"$smr" put colour blue
# No key is written twice, so every acknowledged put is read back.
"$smr" bench --keys 1000000000 --window_size 4 --warmup_ms 0 --test_ms 200000 --timeout_ms 60000 \
  --json report.json > bench.log &
load=$!
await leader_has_applied 300
killed=$leader
crash "$killed"
await leader_has_applied 0
[[ $leader != "$killed" ]] || fail "a dead replica leads"
await leader_has_applied $((applied + 300))
start "$killed"
await leader_has_applied $((applied + 100))
crash 1 2 3
for id in 1 2 3; do start $id; done
await leader_has_applied $((applied + 100))
kill -TERM "$load"
wait "$load" || fail "the load failed: $(cat bench.log)"

validate report.json
check report.json '.results | .failed == 0 and .corrupted == 0 and .completed >= 500'
check report.json '.results.latency_us.p50 > 0'
keys_read=$(sed -n 's/^Read back \([0-9]*\) keys: 0 lacked.*/\1/p' bench.log)
check report.json ".results.completed <= $keys_read"
[[ $("$smr" get colour) == blue ]] || fail "a new client did not get an old put"

# The rest does not depend on the transport.
if [[ $2 == udp ]]; then
  expect 1 "there is no key 'shape'" "$smr" get shape
  for id in 0 1 2; do expect 0 blue "$smr" get colour --cluster "127.0.0.1:$((port + id))"; done
  expect 2 "from 1 to 1" "$smr" serve --id 4 --cluster "127.0.0.1:$port"
  expect 2 "from 1 to 3" "$smr" serve --id 4
  expect 2 "excludes" "$smr" serve --id 1 --memory_only --data_dir data
  expect 1 "another process is using it" "$smr" serve --id 1
  expect 1 "another process is using it" "$smr" serve --id 2 --cluster " ${RPC_SMR_CLUSTER//,/, },"
  expect 1 "give --data_dir" env -u HOME -u XDG_STATE_HOME "$smr" serve --id 1

  # A replica whose data is gone copies the store, and the old data is then refused.
  crash 1
  mv "$(data_of 1)" old
  start 1
  await grep -q "copied the store" "$port.1.log"
  crash 1
  expect 1 "out of date" timeout 60 "$smr" serve --id 1 --data_dir old

  kill "${replicas[2]}"
  wait "${replicas[2]}" || fail "a replica did not stop cleanly"
  expect 1 "no leader answered" "$smr" put colour red --timeout_ms 100
  crash 3

  # A replica whose disk fills up stops, and has lost nothing when it has room again.
  export RPC_SMR_CLUSTER=127.0.0.1:$port
  (trap '' XFSZ && ulimit -f 200 && exec "$smr" serve --id 1 --data_dir full) > full.log 2>&1 &
  replicas[1]=$!
  value=$(printf '%16000s' x) puts=0
  "$smr" put 0 "$value"
  while "$smr" put $((puts + 1)) "$value" --timeout_ms 1000 2> /dev/null; do puts=$((puts + 1)); done
  await grep -q "replica.db: disk I/O error" full.log
  wait "${replicas[1]}" && fail "a replica that could not write exited with 0"
  start 1 --data_dir full
  [[ $("$smr" get $puts) == "$value" ]] || fail "a full disk lost a put"
  crash 1

  rm -r "$XDG_STATE_HOME"
  start 1 --memory_only
  "$smr" put colour green
  [[ ! -e $XDG_STATE_HOME ]] || fail "--memory_only wrote to disk"
fi
