#!/bin/bash
# Schema version 1 may gain members, but must keep all those of golden_report_v1.json.
# The second argument is the unit test program, which prints the same run as it is reported today.
unit_tests=$(realpath "$2")
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/common.sh"
golden=$here/golden_report_v1.json

"$unit_tests" '[.golden]' --out /dev/null | sed -n '/^{/,/^}/p' > today.json
# Numbers are compared to nine decimals, which ignores floating-point rounding.
lost=$(jq -c --slurpfile today today.json '
  def leaves: [tostream | select(length == 2) | (.[1] | numbers) |= (. * 1e9 | round) / 1e9];
  del(.findings[].message) | leaves - ($today[0] | leaves)' "$golden")
[[ $lost == '[]' ]] || fail "the report no longer has $lost"

validate "$golden" today.json
jq '.results.completed = "1000"' "$golden" > wrong.json
expect 1 "not of type" validate wrong.json

expect 0 "no worse" "$bench" compare "$golden" today.json
expect 0 "" "$bench" report "$golden" --html page.html --csv table.csv
expect 0 "latency: 200 calls" "$bench" --config "$golden" --transport sim "${short[@]}"
