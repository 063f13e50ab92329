// How a caller backs off from a callee that returns its calls.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "librpc/types.h"

namespace rpc::detail {

/// The slot of a returned call is parked (taken out of use), which limits concurrency to what the
/// callee accepts. To probe for more capacity, slots are unparked at intervals: twice as many each
/// time, until a call is returned again.
class ParkedSlots {
 public:
  /// `round_trip` is how long it takes to learn that a call was returned.
  void park(std::uint16_t slot, Time now, Duration round_trip) {
    slots_.push(slot);
    if (std::exchange(is_backing_off_, true)) return;
    backoff_ = std::min(std::max(2 * backoff_, round_trip), kLongestBackoff);
    retry_at_ = now + backoff_;
    step_ = 1;
  }

  bool empty() const { return slots_.empty(); }

  /// Returns the lowest slot, which the callee is the most likely to have allocated already.
  std::uint16_t unpark() {
    const std::uint16_t slot = slots_.top();
    slots_.pop();
    return slot;
  }

  /// Whether the callee has returned a call of at most `MemoryShares::kTinyBytes`.
  bool returns_tiny_calls = false;

  Time retry_at() const { return retry_at_; }
  /// Whether a call has been returned since the last retry.
  bool is_backing_off() const { return is_backing_off_; }

  bool is_stuck() const { return is_backing_off_ && backoff_ == kLongestBackoff; }

  /// Returns how many slots to unpark now.
  std::uint32_t retry(Time now, Duration round_trip) {
    if (!std::exchange(is_backing_off_, false)) {
      step_ = std::min(2 * step_, kLargestStep);
      backoff_ /= 2;
    }
    retry_at_ = now + round_trip;
    return step_;
  }

 private:
  static constexpr Duration kLongestBackoff = std::chrono::seconds(1);
  static constexpr std::uint32_t kLargestStep = 1024;

  std::priority_queue<std::uint16_t, std::vector<std::uint16_t>, std::greater<>> slots_;
  Duration backoff_{};
  Time retry_at_;
  std::uint32_t step_ = 1;
  bool is_backing_off_ = false;
};

}  // namespace rpc::detail
