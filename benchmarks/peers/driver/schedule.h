// Runs the rows in rounds, and records for each round whether the CPUs were near or far.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "benchmarks/peers/driver/contenders.h"
#include "benchmarks/peers/driver/results.h"

namespace rpc::peers {

struct Plan {
  /// How many rounds each row should have in a state.
  std::size_t runs = 5;
  /// The state to wait for: "near", "far", "both", or "any" for whichever comes first.
  std::string state = "near";
  int max_seconds = 600;
  /// The CPUs count as far apart if a cache line's round trip takes at least this long.
  double far_ns = 180;
  bool verbose = false;
};

struct Outcome {
  Results results;
  /// The contenders that could not run.
  std::set<std::string> failed;
  /// Rounds during which the state changed.
  int straddling_rounds = 0;
  /// Rounds during which other programs used the two CPUs.
  int disturbed_rounds = 0;
  /// `instructions_per_ns` after each round that counts.
  std::vector<double> speeds;
};

Outcome run_interleaved(const Contenders& contenders, std::vector<Row> rows, const Plan& plan,
                        const CpuPair& cpus);

}  // namespace rpc::peers
