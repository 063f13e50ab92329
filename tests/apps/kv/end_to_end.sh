#!/usr/bin/env bash
# usage: end_to_end.sh RPC_KV TRANSPORT
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/../../benchmarks/common.sh"
kv=$bench
export LIBRPC_TRANSPORT=$2

"$kv" serve --address 127.0.0.1:0 --workers 1 > server.log &
server=$!
await grep -q Listening server.log
RPC_KV_SERVER=$(awk '{ print $NF }' server.log)
export RPC_KV_SERVER

prints() {
  local output
  output=$("$kv" "${@:2}")
  [[ $output == "$1" ]] || fail "${*:2} printed '$output', not '$1'"
}

"$kv" put pear green
"$kv" put apple sour
"$kv" put apple 'red, "ripe" é'
prints 'red, "ripe" é' get apple
prints $'apple\tred, "ripe" é\npear\tgreen' scan

# Reports have the schema, and scans that fill many windows lose nothing.
"$kv" bench --keys 600 --value_size 8000 --scan_keys 50 --test_ms 1000 --warmup_ms 0 --json - \
  > report.json
validate report.json
check report.json '.results.failed == 0 and .results.corrupted == 0 and .errors == []'
check report.json '.config.keys == {value: 600, source: "flag"}'
check report.json ".config.transport.value == \"$2\""
check report.json '.results.traffic | keys == ["get", "get_during_scan", "put", "scan"]'
check report.json '[.results.traffic[].completed] | min > 0'
"$kv" scan k l | cut -f1 > keys
[[ $(uniq keys | wc -l) == 600 ]] || fail "a long scan lost keys"

# scan_around COMMAND [FLAG...]: scans those keys, and stops reading after the first until the
# command has run.
scan_around() {
  "$kv" scan k l "${@:2}" 2> scan.log | { read -r line; "$1" > /dev/null; echo "$line"; cat; } |
    cut -f1 > scanned
}

# A client that does not read gives up the only worker, and still gets each entry once.
scan_too() { prints $'pear\tgreen' scan pear; }
scan_around scan_too --limit 599
head -599 keys | cmp - scanned || fail "a scan that paused has other keys"
[[ ! -s scan.log ]] || fail "a scan that paused printed $(cat scan.log)"

# The rest does not depend on the transport.
if [[ $2 == udp ]]; then
  prints $'pear\tgreen' scan --containing een
  prints $'apple\tred, "ripe" é' scan --limit 1
  prints '' scan l pear
  "$kv" erase pear
  expect 1 "there is no key 'pear'" "$kv" get pear
  expect 1 "there is no key 'pear'" "$kv" erase pear
  expect 1 "a key may have 1024 bytes" "$kv" put "$(printf '%01025d' 0)" value
  expect 0 "librpc_requests_handled_total " "$kv" metrics
  expect 0 '"kv.Erase"' "$kv" metrics
  # The flag wins over RPC_KV_SERVER, and its list moves on from a server that has gone.
  "$kv" serve --address 127.0.0.1:0 > spare.log &
  await grep -q Listening spare.log
  list=$(awk '{ print $NF }' spare.log),$RPC_KV_SERVER
  "$kv" put apple spare --server "$list"
  prints spare get apple --server "$list"
  kill $!
  wait $!
  prints 'red, "ripe" é' get apple --server "$list"
  # A scan whose server is lost goes on after its last key on the next, or fails if there is none.
  start_doomed() {
    "$kv" serve --address 127.0.0.1:0 > "$1" &
    doomed_pid=$!
    await grep -qs Listening "$1"
    doomed=$(awk '{ print $NF }' "$1")
    "$kv" bench --server "$doomed" --keys 600 --value_size 8000 --test_ms 1 --warmup_ms 0 > /dev/null
  }
  kill_doomed() { kill -KILL "$doomed_pid"; }
  start_doomed first.log
  scan_around kill_doomed --server "$doomed,$RPC_KV_SERVER"
  cmp keys scanned || fail "a scan that moved has other keys"
  expect 0 "a server was lost" cat scan.log
  start_doomed only.log
  expect 1 "" scan_around kill_doomed --server "$doomed" --peer_timeout_ms 300
  expect 0 "$doomed" cat scan.log
  expect 2 "wait" "$kv" get apple --wait sometimes
  expect 2 "--keys" "$kv" bench --keys 0
  expect 1 "cannot write missing/report.json" "$kv" bench --json missing/report.json
  # A client that vanishes must not spoil the server's stop.
  timeout --signal KILL 1 "$kv" bench --keys 100 --test_ms 60000 || true
fi

kill "$server"
wait "$server" || fail "the server did not stop cleanly"
expect 1 "$RPC_KV_SERVER" "$kv" get apple --peer_timeout_ms 100
