// Decides which of a channel's calls have their latency measured.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

#include "librpc/types.h"

namespace rpc::detail {

/// A timed call costs several times as much as an untimed one. So at a low call rate every call is
/// timed, and at a high rate about one call every 50 µs.
class LatencySampler {
 public:
  void count_calls(std::uint32_t calls) {
    calls_since_probe_ += calls;
    calls_ += calls;
  }

  void measure(Time now) {
    constexpr Duration kInterval = std::chrono::microseconds(50);
    // A shorter interval might cover a single burst, and so overestimate the rate.
    const Duration elapsed = now - measured_at_;
    if (elapsed < kInterval) return;
    measured_at_ = now;
    gap_ = static_cast<std::uint32_t>(
        std::min<std::int64_t>(std::exchange(calls_, 0) * kInterval / elapsed, kMaxGap));
  }

  /// Returns how many calls may go untimed before the next timed one.
  std::uint32_t gap() const { return gap_; }

  /// Returns whether this call should ignore the latency estimates, so that a server that was slow
  /// is measured again. Such probes, which are unrelated to a link's probe packets, are too rare to
  /// affect the 99th percentile.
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
