#include "benchmarks/rpc-bench/run/collector.h"

#include <fmt/format.h>

#include <algorithm>

namespace rpc::bench {

RunRecord Collector::take(std::vector<std::string> errors) {
  std::ranges::sort(processes_, {}, &ProcessRecord::id);
  return {.workload = {},
          .processes = std::move(processes_),
          .samples = timeline_.points(),
          .errors = std::move(errors)};
}

void check_calls(RunRecord& run) {
  std::uint64_t made = 0;
  std::uint64_t unanswered = 0;
  std::uint64_t served = 0;
  for (const ProcessRecord& process : run.processes) {
    for (const ThreadRecord& thread : process.threads) {
      made += thread.calls_made;
      unanswered += thread.calls_unanswered;
      served += thread.requests_served;
    }
  }
  // It holds for payloads too short for --verify to tell apart, and without --verify too.
  if (run.errors.empty() && (served > made || served < made - unanswered)) {
    run.errors.push_back(
        fmt::format("{} calls were made, but handlers ran {} times", made, served));
  }
  const Tally total = total_of(run);
  if (total.corrupted > 0) {
    run.errors.push_back(fmt::format("{} messages had wrong bytes", total.corrupted));
  }
  if (total.duplicated > 0) {
    run.errors.push_back(fmt::format("{} requests ran twice", total.duplicated));
  }
}

}  // namespace rpc::bench
