// Exponential back-off, with jitter so that clients that failed together do not retry together.
#pragma once

#include <algorithm>
#include <random>

#include "librpc/types.h"

namespace rpc::detail {

using Random = std::minstd_rand;

class BackOff {
 public:
  constexpr BackOff(Duration first, Duration longest) : first_(first), longest_(longest) {}

  /// Doubles the step, and returns a random delay between half of the step and all of it.
  Duration next(Random& random) {
    step_ = std::clamp(2 * step_, first_, longest_);
    return step_ - step_ / 2048 * static_cast<int>(random() % 1024);
  }
  void reset() { step_ = {}; }

 private:
  Duration first_;
  Duration longest_;
  Duration step_{};
};

}  // namespace rpc::detail
