// Detects the end of a burst of load, so that the memory that it used can be freed.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "librpc/types.h"

namespace rpc::detail {

/// Tracks a load, which is a count of objects that each hold a little memory. A burst has passed
/// when the load has stayed well below its peak for long enough that idle sessions have freed their
/// buffers.
class BurstDetector {
 public:
  /// Returns true once for each burst.
  bool has_passed(std::size_t load, Time now) {
    peak_ = std::max(peak_, load);
    if (peak_ - load < std::max(kMinDrop, peak_ / 4)) {
      over_at_ = kNever;
      return false;
    }
    over_at_ = std::min(over_at_, now + kQuietTime);
    if (now < over_at_) return false;
    over_at_ = kNever;
    peak_ = load;
    return true;
  }

  Time next_check() const { return over_at_; }

 private:
  static constexpr std::size_t kMinDrop = 16384;
  static constexpr Duration kQuietTime = std::chrono::milliseconds(1500);

  std::size_t peak_ = 0;
  Time over_at_ = kNever;
};

}  // namespace rpc::detail
