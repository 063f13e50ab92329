#!/bin/bash
# Usage: light_link.sh DIRECTORY_OF_HELLO
#
# Hello works. On udp it loads no library of another transport, and has neither the simulator nor
# memif in it.
set -euo pipefail
root=$(dirname "$0")/../..
# shellcheck source=tests/support/shell.sh
. "$root/tests/support/shell.sh"
# shellcheck source=tests/support/hello.sh
. "$root/tests/support/hello.sh"
trap stop_hello_server EXIT

start_hello_server "$1"
call_hello_server "$1"
mapfile -t loaded < <(grep -o '/.*' "/proc/$hello_pid/maps" | grep -E '\.so|rpc-hello' | sort -u)
[[ ${loaded[*]} == *libc.so* ]] || fail "the list of what it loaded lacks libc: ${loaded[*]}"
if printf '%s\n' "${loaded[@]}" | grep -E 'librte_|libibverbs|librpc-(dpdk|memif|verbs)'; then
  fail "a udp program loads these"
fi
for file in "${loaded[@]}"; do
  if [[ ${file##*/} == *rpc* ]] && grep -qaE '3rpc3sim|3rpc4dpdk.{0,20}Memif' "$file"; then
    fail "$file has the simulator or memif in it"
  fi
done
echo "a udp program loads $((${#loaded[@]} - 1)) shared objects"
