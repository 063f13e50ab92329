#!/bin/bash
# The command line, and the commands that work on reports.
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/common.sh"

expect 0 small_rpc_tput "$bench" --help
expect 0 --receive_window_bytes "$bench" latency --help
expect 2 "name a workload" "$bench"
expect 2 "'latncy'" "$bench" latncy
expect 0 "--packing on|off [on]" "$bench" latency --help
expect 0 "rpc-bench " "$bench" --version
expect 2 "latency has no flag --batch_size;" "$bench" latency --batch_size 3
expect 2 "no flag --req-size; write --req_size" "$bench" latency --req-size=3
expect 2 "'64' belongs to no flag" "$bench" latency --req_size 32 64
LIBRPC_PACKNG=off expect 2 "did you mean LIBRPC_PACKING?" "$bench" latency
expect 0 "200 calls" "$bench" latency --numa_1_ports= --config= --payload_file= --transport sim \
  --wait auto "${short[@]}"
expect 2 --batch_size "$bench" small_rpc_tput --batch_size=0
expect 2 --req_size "$bench" latency --req_size -1
expect 2 "--req_size needs a value" "$bench" latency --req_size
expect 2 --json "$bench" latency --json --verify
expect 2 --drop_prob "$bench" latency --drop_prob nan
expect 2 --transport "$bench" latency --transport tcp
expect 2 --cc "$bench" latency --cc reno
for transport in udp sim; do
  expect 2 "must be at least max_message_bytes" "$bench" latency --transport "$transport" \
    --max_message_bytes 2000000 --receive_budget_bytes 1000000
done
expect 2 --cpus "$bench" latency --cpus 60000
expect 2 --process_id "$bench" latency --process_id 0
expect 2 --json "$bench" latency --json missing/report.json
expect 2 missing.conf "$bench" latency --config missing.conf
expect 0 "--sim_loss has no effect" "$bench" latency --transport udp --sim_loss 0.5 "${short[@]}"
expect 2 LIBRPC_SLOTS env LIBRPC_SLOTS=many "$bench" latency
expect 1 "process " "$bench" latency --transport udp --drop_prob 1 --peer_timeout_ms 100 --json lost.json
check lost.json '.errors != [] and .results.latency_us.p50 == null'
expect 2 --timeout_ms "$bench" latency --timeout_ms -1
expect 1 "a call to process 0 failed" "$bench" latency --transport sim --sim_rtt_us 2000 --timeout_ms 1 \
  --json late.json
check late.json '.results.failed == 1 and .config.timeout_ms == {value: 1, source: "flag"}'

# Each source of a setting, and a run repeated from its report.
printf -- '--req_size 64\n--resp_size 1\n' > flags.conf
LIBRPC_SLOTS=8 "$bench" latency --config flags.conf --resp_size 2 --transport udp "${short[@]}" \
  --verify --json first.json --csv first.csv > /dev/null
check first.json '.config | [.req_size, .resp_size, .slots, .think_us, .verify] == [
  {value: 64, source: "file"}, {value: 2, source: "flag"}, {value: 8, source: "env"},
  {value: 0, source: "default"}, {value: true, source: "flag"}]'
check first.json '.config.mtu | .source == "auto" and .value > 0'
check first.json '.processes[1].threads[0] | .cpu >= 0 and .sessions[0].slots == 8'
[[ $(cut -d, -f1,4 first.csv) == $'workload,completed\nlatency,200' ]] || fail "$(cat first.csv)"
"$bench" --config first.json --json second.json > /dev/null
values='.config | del(.config, .json, .csv, .address) | map_values(.value)'
diff <(jq "$values" first.json) <(jq "$values" second.json)
for flag in $("$bench" latency --help | grep -oP '^ {2,16}--\K\w+'); do echo "\"$flag\""; done | sort > flags
diff flags <(jq '.config | keys[]' first.json | sort)

# Findings that need real CPUs and memory. One CPU makes it sleep unless told otherwise.
cpu=$(jq '.processes[0].threads[0].cpu' first.json)
env -u LIBRPC_WAIT "$bench" large_rpc_tput --transport udp --cpus "$cpu" --calls 2 \
  --req_size 20000000 --hugepages off --json crowded.json > /dev/null
check crowded.json '[.findings[].code] | contains(["oversubscribed_cpus", "no_hugepages"])'
check crowded.json '.config.wait == {value: "epoll", source: "auto"}'
check first.json '[.findings[].code] | contains(["no_hugepages"]) | not'
check first.json "[.findings[].code] | contains([\"oversubscribed_cpus\"]) == ($(nproc) == 1)"
check first.json '([.findings[].code] | contains(["debug_build"])) ==
  (.processes[0].build | (.type | startswith("Rel") | not) or has("sanitizers"))'

"$bench" server_rate --transport udp --test_ms 200 --warmup_ms 0 --baseline --json bare.json > log
check bare.json '.baseline.rpcs_per_second > 0 and (.samples | length) == 10'
[[ $(grep -c 'RPCs/s.*p50.*retransmissions' log) == 10 ]] || fail "no line for each sample: $(cat log)"

simulated=(latency --transport sim --test_ms 2)
"$bench" "${simulated[@]}" --json near.json > /dev/null
"$bench" "${simulated[@]}" --sim_rtt_us 12 --json far.json > /dev/null
expect 1 "6 -> 12" "$bench" compare near.json far.json
expect 0 better "$bench" compare far.json near.json
expect 0 "no worse" "$bench" compare near.json far.json --threshold_percent 150
expect 2 "would overwrite" "$bench" report near.json --csv ./near.json
expect 2 "both write" "$bench" report near.json --csv out --html ./out
expect 2 "both write" "$bench" latency --json out --csv "$PWD/out"
expect 2 "flags.conf: not a report" "$bench" compare near.json flags.conf

# A cell that cannot run is recorded, and the rest go on.
printf 'repetitions 2\nworkload latency\n--transport sim udp\n--pattern pairs\n--num_processes 3 2\n' > cells.sweep
expect 1 "8 of 8 runs were made, and 4 failed" "$bench" sweep cells.sweep "${short[@]}" --out cells
check cells/00001.json '.errors[0] | contains("--pattern pairs")'
check cells/00008.json '.errors == [] and .config.transport == {value: "udp", source: "file"}'
[[ $(wc -l < cells/results.csv) == 9 ]] || fail "results.csv lacks rows"
expect 2 "not empty" "$bench" sweep cells.sweep --out cells
expect 2 "--out: cannot make" "$bench" sweep cells.sweep --out near.json
expect 0 "" "$bench" report cells lost.json --html page.html
grep -q 'Chart.js' page.html || fail "the page has no chart library"
validate lost.json bare.json cells/00001.json

for sweep in "$sources"/sweeps/*.sweep; do
  expect 0 "and 0 failed" "$bench" sweep "$sweep" --transport sim --repetitions 1 --test_ms 1 \
    --warmup_ms 0 --num_processes 2 --sessions 2
done
