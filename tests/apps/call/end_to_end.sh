#!/usr/bin/env bash
# usage: end_to_end.sh RPC_CALL HELLO_SERVER PLAIN_SERVER
hello_server=$(realpath "$2") plain_server=$(realpath "$3")
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/../../benchmarks/common.sh"
call=$bench
export LIBRPC_TRANSPORT=udp

# serve COMMAND... starts a server, and sets `address`.
serve() {
  : > server.log
  "$@" >> server.log &
  await grep -q Listening server.log
  address=$(awk '{ print $NF }' server.log)
}

serve "$hello_server" 127.0.0.1:0
LIBRPC_ADDRESS=$address expect 0 "$address is serving: round trip " "$call" "$address" ping
expect 0 "Hello, ping" "$call" "$address" call 1 ping
expect 0 "librpc_requests_handled_total " "$call" "$address" metrics
kill $!
wait $! || true
expect 1 "execution: not_executed" "$call" "$address" ping --timeout 100ms

serve "$hello_server" shm://127.0.0.1:0
expect 0 "is serving" "$call" "shm://$address" ping

(umask 077 && printf '%064d\n' 7 > key)
serve env LIBRPC_KEY_FILE=key "$hello_server" 127.0.0.1:0
expect 0 "is serving" "$call" "$address" ping --key_file key
expect 1 "cause: security_mismatch" "$call" "$address" ping

serve "$plain_server"
expect 0 "alive, but has no health method" "$call" "$address" ping
expect 1 "cause: unknown_method" "$call" "$address" metrics

head -c 200000 /dev/urandom > payload
"$call" "$address" call 1 --file payload > from_file
"$call" "$address" call 1 --file - < payload > from_stdin
"$call" "$address" call 1 < payload > from_nothing
cmp payload from_file
cmp payload from_stdin
cmp /dev/null from_nothing
expect 0 "x=y" "$call" "$address" call 2 --metadata first=x=y --metadata second=z first

expect 1 "no key (cause: application, execution: executed)" "$call" "$address" call 2 third
expect 1 "busy (cause: rejected, execution: not_executed)" "$call" "$address" call 3
expect 1 "cause: deadline_exceeded" timeout 8 "$call" "$address" call 4 --timeout 100ms
expect 1 "cannot read missing" "$call" "$address" call 1 --file missing
expect 1 "cannot read ." "$call" "$address" call 1 --file .
expect 2 "METHOD" "$call" "$address" call 65536
expect 1 "over 65536 bytes" "$call" "$address" call 1 --file /dev/zero --max_message_bytes 64KiB
expect 0 "round trip" "$call" "$address" ping --timeout 1min
expect 2 "--peer_timeout_ms must be" "$call" "$address" ping --peer_timeout_ms banana
expect 2 "with a unit" "$call" "$address" ping --timeout 5
expect 2 "KEY=VALUE" "$call" "$address" ping --metadata key
expect 2 "excludes" "$call" "$address" call 1 text --file payload
