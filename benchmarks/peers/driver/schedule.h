// Interleaves the contenders' runs, and files each under the state that it ran in.
#pragma once

#include <string>
#include <vector>

#include "contenders.h"
#include "results.h"

namespace rpc::peers {

struct Plan {
  /// How many runs each contender should have in a state.
  std::size_t runs = 5;
  /// The state to wait for: "near", "far", "both", or "any" for whichever comes first.
  std::string state = "near";
  int max_seconds = 600;
  /// A cache line's round trip from which the CPUs count as far apart.
  double far_ns = 180;
  bool verbose = false;
};

struct Outcome {
  Results results;
  /// The contenders that could not run.
  std::vector<std::string> failed;
  /// Runs during which the state changed.
  int straddling_runs = 0;
  /// Runs during which other programs used the two CPUs.
  int disturbed_runs = 0;
  /// `instructions_per_ns` after each run that counts.
  std::vector<double> speeds;
};

Outcome run_interleaved(const Contenders& contenders, std::vector<std::string> order,
                        const Plan& plan, const CpuPair& cpus);

}  // namespace rpc::peers
