// Detects other programs on the benchmark's CPUs, which would distort a run that spins.
#pragma once

#include <chrono>

#include "benchmarks/peers/system.h"

namespace rpc::peers {

class Intrusion {
 public:
  /// Starts to watch.
  explicit Intrusion(const CpuPair& cpus) : cpus_(cpus) {}

  /// Whether other programs have used over 5% of the time since construction. Reap all children
  /// first, or their time counts as that of other programs.
  bool is_notable() const;

 private:
  /// The busy time of the two CPUs, less that of this process and its children.
  double foreign_seconds() const;

  CpuPair cpus_;
  double foreign_at_start_ = foreign_seconds();
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace rpc::peers
