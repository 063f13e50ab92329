// The two kinds of file that set flags: a --config file for one run, and a sweep file for many.
#pragma once

#include <string>
#include <vector>

#include "benchmarks/rpc-bench/workloads/workloads.h"

namespace rpc::bench {

/// Reads lines of flags, or the report of a run to repeat. With no `workload`, the file must name
/// one. Throws `BadUsage`.
Config read_config_file(const std::string& path, const Workload* workload);

/// One combination of the values in a sweep file.
struct SweepCell {
  const Workload* workload = nullptr;
  SettingTexts settings = {};
  /// The workload, and the flags that have several values.
  std::string label = {};
};

struct Sweep {
  std::int64_t repetitions = 1;
  std::vector<SweepCell> cells = {};
};

inline constexpr int kMaxSweepRuns = 10'000;
inline constexpr SettingSpec kRepetitions =
    integer_flag("repetitions", "", 1, kMaxSweepRuns, "Runs of each combination");

/// A line that sets one of the `overrides` is checked and then ignored. Throws `BadUsage`.
Sweep read_sweep_file(const std::string& path, SettingTexts overrides);

}  // namespace rpc::bench
