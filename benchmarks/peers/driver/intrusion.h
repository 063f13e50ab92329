// Notices other programs on the benchmark's CPUs, which spoil a run that spins.
#pragma once

#include <chrono>

#include "benchmarks/peers/system.h"

namespace rpc::peers {

class Intrusion {
 public:
  /// Starts to watch.
  explicit Intrusion(const CpuPair& cpus) : cpus_(cpus) {}

  /// Whether they have had a good part of the time since. Children must have been waited for.
  bool is_notable() const;

 private:
  /// The busy time of the two CPUs, less that of this process and its children.
  double foreign_seconds() const;

  CpuPair cpus_;
  double foreign_at_start_ = foreign_seconds();
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace rpc::peers
