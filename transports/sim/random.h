// The simulator's randomness.
#pragma once

#include <cstdint>
#include <random>

#include "librpc/types.h"

namespace rpc::sim {

/// Avoids the standard distributions, which vary by library, since a seed must replay anywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t next() { return engine_(); }

  /// From 0 to `count - 1`.
  std::uint64_t below(std::uint64_t count) { return next() % count; }

  bool chance(double probability) {
    return probability > 0 && static_cast<double>(next() >> 11) * 0x1p-53 < probability;
  }

  Duration up_to(Duration most) {
    return Duration(below(static_cast<std::uint64_t>(most.count()) + 1));
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace rpc::sim
