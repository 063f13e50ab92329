#!/bin/bash
# Usage: count_instructions.sh UNPACKED_CALLS FAKE_VERBS_LIBRARY
#
# Compares the library's instructions for a call on roce, over the double, with those on dpdk, over
# memif. Only the transports are counted here: not the drivers, the double or libc. Valgrind makes a
# handler look slow, which changes the core's path, so the core is taken at its budget.
set -euo pipefail
# shellcheck source=tests/support/shell.sh
. "$(dirname "$0")/../../support/shell.sh"
command -v valgrind >/dev/null || skip "valgrind is not installed"
program=$(realpath "$1")
core=$(sed -n 's/^unpacked //p' "$(dirname "$0")/../../../benchmarks/micro/call-cost-budget.txt")
profile=$(mktemp)
trap 'rm -f "$profile"' EXIT

count() {
  local calls
  # Valgrind runs one thread at a time, and by default a spinning one can starve memif's handshake.
  calls=$(valgrind --quiet --tool=callgrind --fair-sched=yes --callgrind-out-file="$profile" \
    --compress-strings=no --compress-pos=no --toggle-collect=counted_calls \
    "$program" "$1://127.0.0.2:0" "$1://127.0.0.1:0")
  # The line after "calls=" is the cost of the callee.
  PROGRAM=$program awk -v calls="$calls" '
    /^ob=/ { is_own = substr($0, 4) == ENVIRON["PROGRAM"] || /\/librpc-[a-z]*\.so/ }
    /^fn=/ { is_transport = /rpc::(verbs|dpdk|net)::/ }
    /^calls=/ { getline; next }
    /^[0-9]/ && is_own && is_transport { total += $2 }
    END { print int(total / calls) }' "$profile"
}

shopt -s inherit_errexit
verbs=$(LD_PRELOAD=$2 count roce)
dpdk=$(count dpdk)
echo "instructions for a call, both sides together: core $core, roce $verbs, dpdk $dpdk"
((verbs > 0 && dpdk > 0 && (core + verbs) * 100 <= (core + dpdk) * 125)) || fail "roce may take at most 1.25 times as many"
