#!/bin/bash
# Four ranks under Open MPI's mpirun, which is the second argument.
set -e
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
[[ -x ${2-} ]] || skip "rpc-bench was built without MPI"
enter_namespace "$@"
# shellcheck source=tests/benchmarks/common.sh
source "$(dirname "$0")/common.sh"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR=$scratch
job_of_four=("$2" -n 4 --oversubscribe --bind-to none --mca pml ob1 --mca btl "self,vader")
ranks=("${job_of_four[@]}" --mca odls_base_sigkill_timeout 0 "$bench")

"${ranks[@]}" small_rpc_tput --transport udp --calls 4000 --time_one_in 1 --verify on --json - \
  > merged.json 2> log || fail "$(cat log)"
[[ $(jq -s length merged.json) == 1 ]] || fail "more than rank 0 wrote a report"
check merged.json '[.processes[].id] == [0, 1, 2, 3] and .config.num_processes == {value: 4, source: "auto"}'
check merged.json '.results | .completed == 4000 and ([.latency_histogram_ns[][2]] | add) == 4000'
validate merged.json

expect 2 "needs --key_file" "${ranks[@]}" latency --transport udp --security psk

printf 'workload latency\n--transport udp sim\n--num_processes 2 5 4\n--calls 90\n' > ranks.sweep
expect 1 "6 of 6 runs were made, and 1 failed" "${ranks[@]}" sweep ranks.sweep --out cells
check cells/00001.json '(.processes | length) == 2'
check cells/00002.json '.errors == ["--num_processes is 5, but 4 were started"]'
check cells/00003.json '(.processes | length) == 4 and .results.completed == 90'

"${ranks[@]}" latency --transport udp --think_us 1000 --test_ms 600000 --sample_ms 20 \
  --json died.json > died.log 2>&1 &
job=$!
await grep -qs RPCs/s died.log
for rank in $(pgrep -P "$job"); do
  if member=$(pgrep -P "$rank" -f 'member 3$'); then kill -KILL "$member"; fi
done
wait "$job" && fail "the job succeeded without process 3"
check died.json '.errors == ["process 3 was killed by signal 9"]'

# mpirun ends the job when a rank itself dies, and rank 0 reports before it is killed.
OMPI_MCA_odls_base_sigkill_timeout=2 "${job_of_four[@]}" "$bench" latency --transport udp \
  --think_us 1000 --test_ms 600000 --sample_ms 20 --json cut.json > cut.log 2>&1 &
job=$!
await grep -qs RPCs/s cut.log
for rank in $(pgrep -P "$job"); do
  if pgrep -P "$rank" -f 'member 3$' > /dev/null; then kill -KILL "$rank"; fi
done
wait "$job" && fail "the job succeeded without rank 3"
check cut.json '(.errors | index("process 3 stopped answering")) != null and .processes[0].id == 0'
