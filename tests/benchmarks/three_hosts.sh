# Three network namespaces on a bridge, listed in the file `processes`. Source it.
# shellcheck shell=bash
set -e
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
enter_namespace "$@"
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/common.sh"

ip link add switch up type bridge
for id in 0 1 2; do
  ip netns add "host$id"
  ip link add "port$id" up master switch type veth peer name eth0 netns "host$id"
  ip -n "host$id" address add "10.7.0.$((id + 1))/24" dev eth0
  ip -n "host$id" link set eth0 up
  ip -n "host$id" link set lo up
  printf '10.7.0.%d\t31850 0\r\n' $((id + 1)) >> processes
done

launchers=()
# start ID FLAG...
start() {
  rm -f "$1.log" "$1.json"
  ip netns exec "host$1" "$bench" "${@:2}" --transport udp --process_id "$1" --json "$1.json" \
    > "$1.log" 2>&1 &
  launchers[$1]=$!
}

# ends STATUS TEXT ID...
ends() {
  local id status
  for id in "${@:3}"; do
    status=0
    wait "${launchers[id]}" || status=$?
    [[ $status == "$1" ]] || fail "process $id exited with $status: $(cat "$id.log")"
    grep -qF -- "$2" "$id.log" || fail "process $id did not say '$2': $(cat "$id.log")"
  done
}
