#!/bin/bash
# Where process 0 listens for the others, and whom it lets in.
# shellcheck source=tests/benchmarks/three_hosts.sh
source "$(dirname "$0")/three_hosts.sh"

on() { ip netns exec "host$1" "${@:2}"; }
listening() { on 0 ss -Hlnt | awk '{ print $4 }' | sort | xargs; }
listens_on() { [[ $(listening) == "$1" ]]; }
pair=(latency --hosts "10.7.0.1:31850,10.7.0.2:31850" "${short[@]}")

# Only the listed address may be process 1, even where the route prefers another.
ip -n host1 address add 10.7.0.12/24 dev eth0
second=(latency --hosts "10.7.0.1:31850,10.7.0.12:31850" "${short[@]}")
start 0 "${second[@]}"
await listens_on 10.7.0.1:31850
expect 1 "from 10.7.0.3, which is not its listed" on 2 "$bench" "${second[@]}" --process_id 1
start 1 "${second[@]}"
ends 0 "security          none" 0 1

# A listed host cannot take another's place, nor stop the run with noise or by using up descriptors.
# The port closes once all have joined.
trio=(latency --process_file processes --think_us 1000 --test_ms 600000 --sample_ms 20)
start 0 "${trio[@]}"
await listens_on 10.7.0.1:31850
prlimit --pid "${launchers[0]}" --nofile=200
expect 1 "from 10.7.0.3, which is not its listed" on 2 "$bench" "${trio[@]}" --process_id 1
# shellcheck disable=SC2016
ip netns exec host2 bash -c '
  port=/dev/tcp/10.7.0.1/31850
  for line in "" "GET /" "[3,[3,[],2]]" "[9,[[\"stop\"]]]" "[0,[-1,3,\"\",[],\"\"]]" \
    "[0,[7,3,\"\",[],\"\"]]" "$(printf "[%.0s" {1..9000})"; do
    exec 3<> $port && echo "$line" >&3 && cat <&3
  done
  cat /dev/zero > $port
  for _ in {1..300}; do exec {silent}<> $port; done
  touch flooded
  exec tail -f /dev/null' > noise.log 2>&1 &
await test -e flooded
start 1 "${trio[@]}"
start 2 "${trio[@]}"
await grep -qs RPCs/s 1.log
listens_on "" || fail "process 0 still listens on $(listening)"
kill -INT "${launchers[0]}"
ends 1 interrupted 0 1 2
check 1.json '.errors == ["the run was interrupted"] and .results.completed > 0'

# With a key, the right address is not enough. Hosts in mid-rotation share only one key.
umask 077
for name in old new other; do openssl rand -hex 32 > "$name.key"; done
cat new.key old.key > both.key
for mode in none psk; do
  start 0 "${pair[@]}" --key_file both.key --security "$mode"
  expect 1 "share no key" on 1 "$bench" "${pair[@]}" --process_id 1
  expect 1 "share no key" on 1 "$bench" "${pair[@]}" --process_id 1 --key_file other.key
  start 1 "${pair[@]}" --key_file old.key --security "$mode"
  ends 0 "security          $mode" 0 1
done

# Nor does a process with a key obey a process 0 that only sends its proofs back.
ip netns exec host0 /usr/bin/python3 -c '
import socket
link = socket.create_server(("10.7.0.1", 31850)).accept()[0]
link.sendall(b"""[0,[0,0,"nonce",[],""]]\n""")
link.sendall(link.makefile("rb").readline())' &
expect 1 "does not have --key_file's key" on 1 "$bench" "${pair[@]}" --process_id 1 --key_file old.key
wait $!

# Names, where each host's own stands for loopback, as on Debian. Process 0 has a second network.
ip -n host0 address add 10.8.0.1/24 dev eth0
named=(latency --hosts "alpha:31850,beta:31850" "${short[@]}" --transport udp)
printf '127.0.1.1 alpha\n10.7.0.2 beta\n' > hosts0
printf '10.7.0.1 alpha\n127.0.1.1 beta\n' > hosts1
# shellcheck disable=SC2016
by_name() {
  exec ip netns exec "host$1" sh -c 'mount --bind "hosts$0" /etc/hosts && exec "$@"' "$1" \
    "$bench" "${named[@]}" --process_id "$1" > "$1.log" 2>&1
}
by_name 0 &
launchers[0]=$!
await listens_on "10.7.0.1:31850 127.0.0.1:31850 127.0.1.1:31850"
by_name 1 &
launchers[1]=$!
ends 0 latency: 0 1

# A run on one host opens no port, and is for one user.
alone=(latency --hosts "10.7.0.1:31850,10.7.0.1:31851" "${short[@]}" --transport udp)
start 0 "${alone[@]}"
await grep -qs "waiting for" 0.log
listens_on "" || fail "a run on one host listens on $(listening)"
# Only the real root can become another user.
if setpriv --reuid 1 true 2> /dev/null; then
  as_another_user='
import os, socket
os.setuid(1)
link = socket.socket(socket.AF_UNIX)
link.connect("\0rpc-bench-10.7.0.1:31850")
print(link.makefile().readline())'
  expect 0 "must have the same user" on 0 /usr/bin/python3 -c "$as_another_user"
fi
expect 0 "latency: 200 calls" on 0 "$bench" "${alone[@]}" --process_id 1
ends 0 latency: 0
