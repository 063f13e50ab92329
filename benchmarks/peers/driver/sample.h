// What one short run measured.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>

#include "benchmarks/peers/system.h"

namespace rpc::peers {

enum class Metric : std::uint8_t { kP50Us, kP99Us, kMillionsPerSecond, kGbps, kCpuPercent };

using Sample = std::map<Metric, double>;

/// What all runs have in common.
struct Conditions {
  /// The directory of rpc-bench and the floors.
  std::filesystem::path programs;
  CpuPair cpus{};
  int test_ms = 100;
  int warmup_ms = 40;
};

}  // namespace rpc::peers
