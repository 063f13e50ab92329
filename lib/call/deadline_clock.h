// The time from which deadlines are set, and against which requests are checked.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "lib/base/branch.h"
#include "lib/time/loop_clock.h"

namespace rpc::detail {

/// Reading the clock costs nearly as much as the rest of a short call. So while handlers and
/// callbacks are quick, all the deadlines of a burst share one reading. After a slow burst, and
/// outside of bursts, each has its own. Either way no call times out early.
class DeadlineClock {
 public:
  static constexpr Duration kQuickBurst = std::chrono::microseconds(16);

  explicit DeadlineClock(LoopClock& clock) : clock_(clock) {}

  /// The clock must have just been read.
  void begin_burst() {
    quick_until_ = clock_.now() + kQuickBurst;
    if (rarely(own_readings_left_ != 0)) return;
    first_shared_ = kMaxShared;
    horizon_ = quick_until_;
  }

  /// Reads the clock.
  void end_burst() {
    if (rarely(clock_.refresh() > quick_until_)) on_slow_burst();
    first_shared_ = 0;
    horizon_ = kLatestDeadline;
  }

  /// For the rest of the burst.
  void stop_sharing() {
    if (is_sharing()) end_burst();
  }

  /// `deadline` may be moved later, and so must exist, until the sharing stops.
  void set(Time& deadline, Duration timeout) {
    if (usually(first_shared_ != 0)) {
      shared_[--first_shared_] = &deadline;
      deadline = quick_until_ + timeout;
    } else {
      deadline = own_reading() + timeout;
    }
  }

  bool has_passed(Time deadline) {
    return rarely(deadline <= horizon_) && deadline <= own_reading();
  }

 private:
  static constexpr std::uint32_t kMaxShared = 128;
  /// After a slow burst, this many deadlines read the clock for themselves. On a host that often
  /// stalls the thread, more would slow every call.
  static constexpr std::uint32_t kOwnReadings = 4096;
  static constexpr Time kLatestDeadline = kNever - Duration(1);

  bool is_sharing() const { return horizon_ != kLatestDeadline; }

  Time own_reading() {
    if (own_readings_left_ != 0) --own_readings_left_;
    return clock_.refresh();
  }

  // Any of the calls may have been made at the very end of the burst.
  [[gnu::noinline]] void on_slow_burst() {
    own_readings_left_ = kOwnReadings;
    if (!is_sharing()) return;
    for (Time* deadline : std::span(shared_).subspan(first_shared_)) {
      if (*deadline != kNever) *deadline += clock_.now() - quick_until_;
    }
  }

  LoopClock& clock_;
  Time quick_until_;
  /// A deadline after this is taken not to have passed. It is `kLatestDeadline` unless sharing.
  Time horizon_ = kLatestDeadline;
  std::uint32_t own_readings_left_ = kOwnReadings;
  /// `shared_` fills from its end. At 0 it takes no more, because it is full or no burst is shared.
  std::uint32_t first_shared_ = 0;
  std::array<Time*, kMaxShared> shared_{};
};

}  // namespace rpc::detail
