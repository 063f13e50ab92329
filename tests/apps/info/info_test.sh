#!/bin/bash
# Usage: info_test.sh RPC_INFO [FAKE_VERBS_LIBRARY]
set -euo pipefail
# shellcheck source=tests/support/shell.sh
. "$(dirname "$0")/../../support/shell.sh"
info=$1
fake_verbs=${2:-}
command -v jq >/dev/null || skip "jq is not installed"

holds() { jq -e "$1" <<<"$json" >/dev/null || fail "not true of the report: $1"$'\n'"$json"; }
says() { grep -qF -- "$1" <<<"$text" || fail "the text lacks '$1'"$'\n'"$text"; }

json=$("$info" --json)
text=$("$info")
holds '.schema_version == 1 and (.default_transport | type) == "string"'
holds 'all(.transports[]; .available == (.reason == null))'
holds 'all(.transports[].devices[];
  has("state") and has("speed_gbps") and has("mtu") and has("numa_node") and has("interface"))'
holds '.transports[] | select(.name == "udp") | .devices[] | select(.name == "lo") |
  .state == "up" and (.mtu | type) == "number" and any(.addresses[]; . == "127.0.0.1")'
holds '[.checks[].name] == ["hugepages", "memlock", "socket_buffers", "cpu_governor"]'
holds 'all(.checks[]; .ok == (.fix == null))'
says "udp: can run here"
while read -r line; do says "$line"; done < <(jq -r '.transports[].reason // empty' <<<"$json")

# Root may pin any amount, unless it gives up that right.
limited=(prlimit --memlock=65536)
[ "$(id -u)" != 0 ] || limited+=(setpriv --bounding-set=-ipc_lock --inh-caps=-ipc_lock)
json=$("${limited[@]}" "$info" --json)
text=$("${limited[@]}" "$info")
holds '.checks[] | select(.name == "memlock") | .ok == false and .limit_bytes == 65536'
says "fix: sudo prlimit"

if [ -n "$fake_verbs" ]; then
  json=$(LD_PRELOAD=$fake_verbs "$info" --json)
  text=$(LD_PRELOAD=$fake_verbs "$info")
  holds '.transports[] | select(.name == "roce") | .available and (.devices[0] |
    .name == "fake_roce0" and .speed_gbps == 25 and .mtu == 1024 and .numa_node == null and
    .gids == [{index: 0, gid: "10.1.0.1", type: "RoCE v2 over IPv4"}])'
  says "fake_ib1: state active, speed_gbps 25, mtu 4096"
  says "index 0, gid 10.1.0.2, type RoCE v2 over IPv4"
fi

# It needs no credentials, and must not show a key even if one is given in place of its file.
secret=$(printf '5ec2e7%.0s' {1..10})abcd
key_file=$(mktemp)
trap 'rm "$key_file"' EXIT
echo "$secret" >"$key_file"
for given in "$key_file" "$secret"; do
  text=$(export LIBRPC_KEY_FILE=$given && "$info" 2>&1 && "$info" --json 2>&1)
  says "udp: can run here"
  [[ $text != *"$secret"* ]] || fail "the report shows a key"
done

status=0
text=$("$info" --jsno 2>&1) || status=$?
[ "$status" = 2 ] || fail "a wrong flag gave status $status"
says --jsno
if "$info" >/dev/full 2>&1; then fail "a full disk went unnoticed"; fi
