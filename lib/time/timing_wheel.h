// A hierarchical timing wheel.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "lib/base/list.h"
#include "lib/time/alarm.h"
#include "librpc/types.h"

namespace rpc::detail {

/// A base class that lets an object be in one wheel of each `Tag`.
template <typename Tag>
class Timer : public ListNode<Tag> {
 public:
  /// `kNever` unless it is scheduled.
  Time due() const { return due_; }

  void cancel() {
    this->unlink();
    due_ = kNever;
  }

 private:
  template <typename, typename, int>
  friend class TimingWheel;

  Time due_ = kNever;
};

/// Scheduling and cancelling take constant time. A timer fires at most one tick of 2^TickBits ns
/// late, and never early. A bitmap of each level's occupied slots lets the wheel cross any idle
/// time in a few steps. Times are not negative.
template <typename Item, typename Tag, int TickBits>
class TimingWheel {
 public:
  static constexpr int kMaxFired = 1024;

  /// `alarm`, if given, is set for each timer that is scheduled.
  explicit TimingWheel(Alarm* alarm = nullptr) : alarm_(alarm) {}

  /// A lower bound on the next timer's due time. It may be too early, but `expire` advances it.
  Time next_check() const { return next_check_; }

  /// Moves the timer if it is already scheduled.
  [[gnu::noinline]] void schedule(Item& item, Time due) {
    Timer<Tag>& timer = item;
    timer.cancel();
    if (due > kLatest) return;
    timer.due_ = due;
    insert(item);
    if (alarm_ != nullptr) alarm_->set_by(next_check_);
  }

  /// Calls `fire(item)` for each timer that is due, in tick order. `fire` may schedule, cancel and
  /// destroy any timer, and one that it schedules in the past fires in the next call. At most
  /// `kMaxFired` timers fire in one call, so that a burst of them cannot stall the event loop.
  template <typename Fire>
  void expire(Time now, Fire fire) {
    if (now < next_check_) [[likely]] {
      return;
    }
    Slot firing;
    advance(static_cast<std::uint64_t>(now.time_since_epoch().count()) >> TickBits);
    firing.splice_back(overdue_);
    for (int left = kMaxFired; !firing.empty(); --left) {
      if (left == 0) {
        firing.splice_back(overdue_);
        overdue_.splice_back(firing);
        next_check_ = Time();
        return;
      }
      Item& item = firing.pop_front();
      static_cast<Timer<Tag>&>(item).due_ = kNever;
      fire(item);
    }
  }

 private:
  using Slot = List<Item, Tag>;

  static constexpr int kSlotBits = 6;
  static constexpr int kLevels = (63 - TickBits + kSlotBits - 1) / kSlotBits;
  static constexpr std::uint64_t kSlotMask = (1U << kSlotBits) - 1;
  static constexpr Time kLatest = kNever - Duration(std::int64_t{1} << TickBits);

  static Time time_of(std::uint64_t tick) { return Time(Duration(tick << TickBits)); }

  // A timer sits at the highest level at which its tick differs from the current one. So lower
  // levels are always due first, and every occupied slot lies ahead.
  void insert(Item& item) {
    const Duration due = static_cast<Timer<Tag>&>(item).due_.time_since_epoch();
    const std::uint64_t tick =
        (static_cast<std::uint64_t>(due.count()) + (std::uint64_t{1} << TickBits) - 1) >> TickBits;
    if (tick <= tick_) {
      overdue_.push_back(item);
      next_check_ = Time();
      return;
    }
    const int level = (static_cast<int>(std::bit_width(tick ^ tick_)) - 1) / kSlotBits;
    const std::uint64_t slot = (tick >> (level * kSlotBits)) & kSlotMask;
    slots_[level][slot].push_back(item);
    occupied_[level] |= std::uint64_t{1} << slot;
    next_check_ = std::min(next_check_, time_of(tick));
  }

  [[gnu::noinline]] void advance(std::uint64_t target) {
    Time next_check = kNever;
    for (int level = 0; level < kLevels;) {
      if (occupied_[level] == 0) {
        ++level;
        continue;
      }
      const int shift = level * kSlotBits;
      const std::uint64_t slot = std::countr_zero(occupied_[level]);
      const std::uint64_t start = (((tick_ >> shift) & ~kSlotMask) | slot) << shift;
      Slot& timers = slots_[level][slot];
      if (start > target && !timers.empty()) {
        next_check = time_of(start);
        break;
      }
      // `cancel` leaves the slot's bit set, so the bits of empty slots are cleared here too.
      occupied_[level] &= occupied_[level] - 1;
      if (timers.empty()) continue;
      tick_ = start;
      while (!timers.empty()) insert(timers.pop_front());
      level = 0;
    }
    tick_ = std::max(tick_, target);
    next_check_ = next_check;
  }

  Time next_check_ = kNever;
  Alarm* alarm_;
  std::uint64_t tick_ = 0;
  Slot overdue_;
  std::array<std::uint64_t, kLevels> occupied_{};
  std::array<std::array<Slot, kSlotMask + 1>, kLevels> slots_;
};

}  // namespace rpc::detail
