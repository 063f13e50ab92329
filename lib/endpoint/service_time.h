// An estimate of how long a method's requests take.
#pragma once

#include <algorithm>
#include <atomic>

#include "librpc/types.h"

namespace rpc::detail {

/// An exponentially weighted moving average, which starts at zero. Any thread may use it, since a
/// race can only lose a sample.
class ServiceTime {
 public:
  Duration get() const { return average_.load(std::memory_order_relaxed); }

  void add(Duration sample) {
    const Duration average = get();
    const Duration previous = previous_.load(std::memory_order_relaxed);
    previous_.store(sample, std::memory_order_relaxed);
    // One long sample may only mean that the thread was descheduled, so it takes two in a row to
    // count in full.
    sample = std::min(sample, 4 * std::max(average, previous));
    average_.store(average + (sample - average) / 4, std::memory_order_relaxed);
  }

  void reset() {
    average_.store({}, std::memory_order_relaxed);
    previous_.store({}, std::memory_order_relaxed);
  }

 private:
  std::atomic<Duration> average_{};
  std::atomic<Duration> previous_{};
};

}  // namespace rpc::detail
