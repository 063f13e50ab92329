// A sweep file: lines of a flag and its values, of which every combination is run.
#pragma once

#include <librpc/settings.h>

#include <string>
#include <vector>

#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {

struct SweepCell {
  const Workload* workload = nullptr;
  SettingTexts settings = {};
  /// The workload, and the flags that have several values.
  std::string label = {};
};

struct Sweep {
  int repetitions = 1;
  std::vector<SweepCell> cells = {};
};

inline constexpr int kMaxSweepRuns = 10'000;
inline constexpr SettingSpec kRepetitions =
    integer_flag("repetitions", "", 1, kMaxSweepRuns, "Runs of each combination");

/// Lines for a flag of `overrides` are checked and then left out. Throws `BadUsage`.
Sweep read_sweep(const std::string& path, const SettingTexts& overrides);

}  // namespace rpc::bench
