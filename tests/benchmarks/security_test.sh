#!/bin/bash
# --security: the mode in effect, and the key that rpc-bench makes.
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/common.sh"
command -v openssl > /dev/null || skip "openssl is not installed"

# runs_as MODE SOURCE FLAG...: a clean run, whose report is MODE.json.
runs_as() {
  expect 0 "security          $1" "$bench" latency "${short[@]}" --verify on --json "$1.json" "${@:3}"
  check "$1.json" ".config.security == {value: \"$1\", source: \"$2\"}"
}

runs_as none auto --transport udp --security auto
for transport in sim shm udp; do runs_as psk flag --transport "$transport" --security psk; done
validate psk.json
expect 0 "security          psk" "$bench" --config psk.json
"$bench" compare none.json psk.json --threshold_percent 1000000 > differences
grep -qE '^  security +none -> psk$' differences || fail "$(cat differences)"
runs_as psk flag --transport udp --security psk --baseline
check psk.json '.baseline.rpcs_per_second > 0'

# On a slow link, the tag on each packet shows that the mode reached the endpoints.
printf 'workload latency\n--transport sim udp\n--security none psk\n' > modes.sweep
expect 0 "and 0 failed" "$bench" sweep modes.sweep "${short[@]}" --sim_link_gbps 0.01 --out modes
jq -s . modes/*.json > modes.json
check modes.json 'map(.config.security.value) == ["none", "psk", "none", "psk"]'
check modes.json '.[1].results.latency_us.p50 > 1.05 * .[0].results.latency_us.p50'

# The key that it makes is in no folder, argument, variable, log or report.
"$bench" latency --transport udp --security psk --think_us 1000 --test_ms 600000 --sample_ms 20 \
  --sm_verbose --json made.json > made.log 2>&1 &
launcher=$!
await grep -qs RPCs/s made.log
key=$(cat "$(find "/proc/$launcher/fd" -lname '/memfd:rpc-bench-key*')")
[[ $key =~ ^[0-9a-f]{64}$ ]] || fail "it made no key"
for process in $launcher $(pgrep -P "$launcher"); do cat "/proc/$process/"{cmdline,environ}; done > seen
kill -INT "$launcher"
wait "$launcher" && fail "an interrupted run succeeded"
grep -lF "$key" seen made.log made.json && fail "the key is shown"

expect 2 "needs --key_file" "$bench" latency --security psk --process_id 0 --hosts 127.0.0.1:1,127.0.0.1:2
expect 2 certificate_file "$bench" latency --security certificate
expect 2 missing.key "$bench" latency --key_file missing.key

umask 077
openssl rand -hex 32 > cluster.key
runs_as psk auto --transport udp --key_file cluster.key
runs_as none flag --transport udp --key_file cluster.key --security none
chmod o+r cluster.key
expect 2 world-readable "$bench" latency --key_file cluster.key
expect 2 world-readable "$bench" latency --key_file cluster.key --security none --process_id 0 \
  --hosts 127.0.0.1:1,127.0.0.1:2

openssl req -x509 -newkey ed25519 -nodes -keyout own.key -out own.pem -subj /CN=bench \
  -addext subjectAltName=IP:127.0.0.1 2> /dev/null
certificate=(--certificate_file own.pem --private_key_file own.key --ca_file own.pem)
runs_as certificate auto --transport udp "${certificate[@]}"
expect 2 "--security must choose" "$bench" latency "${certificate[@]}" --key_file cluster.key
