#!/bin/bash
# Usage: count_instructions.sh UNPACKED_CALLS FAKE_VERBS_LIBRARY
#
# Compares the library's instructions for a call on roce, over the double, with those on dpdk, over
# memif. Only the program's own code counts: not the drivers, the double or libc.
set -euo pipefail
# shellcheck source=tests/support/shell.sh
. "$(dirname "$0")/../../support/shell.sh"
command -v valgrind >/dev/null || skip "valgrind is not installed"
program=$(realpath "$1")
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
    /^ob=/ { is_own = substr($0, 4) == ENVIRON["PROGRAM"] }
    /^calls=/ { getline; next }
    /^[0-9]/ && is_own { total += $2 }
    END { print int(total / calls) }' "$profile"
}

shopt -s inherit_errexit
verbs=$(LD_PRELOAD=$2 count roce)
dpdk=$(count dpdk)
echo "instructions for a call, both sides together: roce $verbs, dpdk $dpdk"
((verbs > 0 && verbs * 100 <= dpdk * 125)) || fail "roce may take at most 1.25 times as many"
