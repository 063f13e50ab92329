#!/bin/bash
# Usage: count_read_instructions.sh LARGE_CALLS FAKE_VERBS_LIBRARY
#
# Counts the instructions for a call with a large body on roce, both sides together. That is all
# that the program runs, libc included, except what it asks of the double.
set -euo pipefail
# shellcheck source=tests/support/shell.sh
. "$(dirname "$0")/../../support/shell.sh"
command -v valgrind >/dev/null || skip "valgrind is not installed"
program=$(realpath "$1") double=$(realpath "$2")
profile=$(mktemp)
trap 'rm -f "$profile"' EXIT

count() {
  local calls
  calls=$(LD_PRELOAD=$double LD_BIND_NOW=1 valgrind --quiet --tool=callgrind --fair-sched=yes \
    --callgrind-out-file="$profile" --compress-strings=no --compress-pos=no \
    --toggle-collect=counted_calls "$program" "$1")
  # The line after "calls=" is the whole cost of the callee, and "cob=" names its object.
  DOUBLE=$double awk -v calls="$calls" '
    /^ob=/ { is_in_double = substr($0, 4) == ENVIRON["DOUBLE"] }
    /^cob=/ { calls_double = substr($0, 5) == ENVIRON["DOUBLE"] }
    /^calls=/ { getline; if (calls_double && !is_in_double) total -= $2; calls_double = 0 }
    /^totals:/ { total += $2 }
    END { print int(total / calls) }' "$profile"
}

shopt -s inherit_errexit
small=$(count $((1 << 20)))
medium=$(count $((8 << 20)))
large=$(count $((32 << 20)))
echo "instructions for a call, both sides together: 1 MiB $small, 8 MiB $medium, 32 MiB $large"
((medium > 0 && medium < 50000)) || fail "8 MiB must take fewer than 50,000"
# Timers fire while the double copies, so the count varies a little.
((large < 2 * small)) || fail "the count grows with the size"
