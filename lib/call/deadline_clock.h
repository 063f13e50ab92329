// The time from which deadlines are set, and against which requests are checked.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "lib/base/branch.h"
#include "lib/time/loop_clock.h"

namespace rpc::detail {

/// Reading the clock costs nearly as much as the rest of a short call. So while handlers and
/// callbacks are quick, all the deadlines of a receive burst share one reading. After a slow burst,
/// and outside bursts, each deadline reads the clock. Either way no call times out early.
class DeadlineClock {
 public:
  static constexpr Duration kQuickBurst = std::chrono::microseconds(16);

  explicit DeadlineClock(LoopClock& clock) : clock_(clock) {}

  /// The clock must have just been read.
  void begin_burst() {
    quick_until_ = clock_.now() + kQuickBurst;
    if (rarely(unshared_readings_left_ != 0)) return;
    first_shared_ = kMaxShared;
    horizon_ = quick_until_;
  }

  /// Reads the clock.
  void end_burst() {
    if (rarely(clock_.refresh() > quick_until_)) on_slow_burst();
    first_shared_ = 0;
    horizon_ = kLatestDeadline;
  }

  /// Makes the remaining deadlines of this burst read the clock.
  void stop_sharing() {
    if (is_sharing()) end_burst();
  }

  /// Sets `deadline` and returns it. It must stay alive until sharing stops, because a slow burst
  /// postpones it.
  Time set(Time& deadline, Duration timeout) {
    if (rarely(first_shared_ == 0)) return deadline = unshared_reading() + timeout;
    const Time shared = quick_until_ + timeout;
    shared_[--first_shared_] = &deadline;
    return deadline = shared;
  }

  bool has_passed(Time deadline) {
    return rarely(deadline <= horizon_) && deadline <= unshared_reading();
  }

 private:
  static constexpr std::uint32_t kMaxShared = 128;
  /// For each `kOverrunPerReading` by which a burst was slow, one later deadline reads the clock
  /// before sharing resumes. A fixed number would be costly, since interrupts on a virtual machine
  /// make a thousand bursts a second slightly slow.
  static constexpr Duration kOverrunPerReading = std::chrono::nanoseconds(250);
  /// The most such readings. A new endpoint also starts with this many.
  static constexpr std::uint32_t kUnsharedReadings = 4096;
  static constexpr Time kLatestDeadline = kNever - Duration(1);

  bool is_sharing() const { return horizon_ != kLatestDeadline; }

  Time unshared_reading() {
    if (unshared_readings_left_ != 0) --unshared_readings_left_;
    return clock_.refresh();
  }

  // Postpones the shared deadlines, since their calls may have started at the end of the burst.
  [[gnu::noinline]] void on_slow_burst() {
    const Duration overrun = clock_.now() - quick_until_;
    unshared_readings_left_ = std::clamp<std::int64_t>(overrun / kOverrunPerReading + 1,
                                                       unshared_readings_left_, kUnsharedReadings);
    if (!is_sharing()) return;
    for (Time* deadline : std::span(shared_).subspan(first_shared_)) {
      if (*deadline != kNever) *deadline += overrun;
    }
  }

  LoopClock& clock_;
  Time quick_until_;
  /// A later deadline is assumed not to have passed. It is `kLatestDeadline` unless sharing.
  Time horizon_ = kLatestDeadline;
  std::uint32_t unshared_readings_left_ = kUnsharedReadings;
  /// `shared_` fills from its end. Zero means that it is full, or that the burst is not shared.
  std::uint32_t first_shared_ = 0;
  std::array<Time*, kMaxShared> shared_{};
};

}  // namespace rpc::detail
