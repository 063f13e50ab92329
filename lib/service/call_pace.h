// Decides how many of a channel's calls may go by before it looks at the clock again.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

#include "librpc/types.h"

namespace rpc::detail {

/// A call that is timed costs several times as much as one that is not. So a slow stream of calls
/// has each one timed, and a fast one about one in every 50 µs.
class CallPace {
 public:
  void count_calls(std::uint32_t calls) {
    calls_since_probe_ += calls;
    calls_ += calls;
  }

  void measure(Time now) {
    constexpr Duration kInterval = std::chrono::microseconds(50);
    // A shorter time could hold only the calls of one burst.
    const Duration elapsed = now - measured_at_;
    if (elapsed < kInterval) return;
    measured_at_ = now;
    gap_ = static_cast<std::uint32_t>(
        std::min<std::int64_t>(std::exchange(calls_, 0) * kInterval / elapsed, kMaxGap));
  }

  /// How many calls need not be timed.
  std::uint32_t gap() const { return gap_; }

  /// Probes are so few that they cannot show in the 99th percentile.
  bool take_probe() {
    constexpr std::uint32_t kCallsPerProbe = 256;
    if (calls_since_probe_ < kCallsPerProbe) return false;
    calls_since_probe_ = 0;
    return true;
  }

 private:
  static constexpr std::uint32_t kMaxGap = 1024;

  Time measured_at_;
  std::int64_t calls_ = 0;
  std::uint32_t gap_ = 0;
  std::uint32_t calls_since_probe_ = 0;
};

}  // namespace rpc::detail
