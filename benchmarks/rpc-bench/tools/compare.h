// `rpc-bench compare`: what differs between two sets of runs, and whether the second is worse.
#pragma once

#include <span>
#include <string>

#include "benchmarks/rpc-bench/tools/saved_report.h"

namespace rpc::bench {

struct Comparison {
  std::string text;
  bool has_regression = false;
};

/// Reports of one side that were given the same flags are repetitions. A regression is a change
/// for the worse of over `threshold_percent` and over the two spreads together, or a run of the
/// second side that failed or is missing. Throws `BadUsage` if the sides have no runs in common.
Comparison compare(std::span<const SavedReport> before, std::span<const SavedReport> after,
                   double threshold_percent);

}  // namespace rpc::bench
