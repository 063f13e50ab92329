#!/bin/bash
# What Chromium, which is the second argument, makes of the page of `rpc-bench report --html`.
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/common.sh"

cat > two.sweep << 'END'
--transport sim
--test_ms 1
--warmup_ms 0
workload latency
--req_size 32 4096
--packing on off
workload server_rate
--rate 100000 200000
--timeout_ms 1
--expect_overload on
END
"$bench" sweep two.sweep --out runs > /dev/null
jq --arg text '</script><!--<img src=x>' '.workload = $text | .errors = [$text]
  | .findings = [{code: $text, message: $text}] | .config[$text] = {value: $text, source: "flag"}
  | .processes[0].host = {hostname: $text}' runs/00001.json > markup.json
"$bench" report markup.json runs --html page.html

browser=("$2" --headless --disable-gpu --disable-quic --no-first-run --disable-sync
  --disable-background-networking --disable-component-update "--user-data-dir=$scratch/profile")
((EUID != 0)) || browser+=(--no-sandbox)
"${browser[@]}" --dump-dom "file://$scratch/page.html" > page.dom 2> log || fail "$(cat log)"

for shown in '<h3>Rate by size: latency</h3>' '<h3>Bandwidth by size: latency</h3>' \
  '<h3>Latency against load: server_rate</h3>' '<h3>Latency distribution</h3>' \
  '<h3>Rate over time</h3>' '> latency packing=off req_size=4096<' '> server_rate rate=200000<' \
  '<h3>Goodput against offered load: server_rate</h3>' '>Missed deadline/s<' \
  '<code>&lt;/script&gt;&lt;!--&lt;img src=x&gt;</code>'; do
  grep -qF -- "$shown" page.dom || fail "the page does not show $shown"
done
if grep -q '<img' page.dom; then fail "text of a report became markup"; fi
