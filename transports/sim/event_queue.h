// Simulated time and its timers.
#pragma once

#include <absl/functional/any_invocable.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "librpc/types.h"

namespace rpc::sim {

class Timer;

/// `time + delay`, or `kNever` if that is too late to represent.
inline Time after(Time time, Duration delay) {
  return delay >= kNever - time ? kNever : time + std::max(delay, Duration::zero());
}

/// Fires timers in order of time, and those of one time in the order in which they were armed.
/// Each part of the network has one timer, so the queue does not grow with the packets in flight.
class EventQueue {
 public:
  Time now() const { return now_; }

  /// Fires the next timer if it is due by `limit`. Otherwise moves the clock to `limit`, unless
  /// that is `kNever`, and returns false. A timer's callback may call `step` recursively.
  bool step(Time limit);

 private:
  friend class Timer;

  struct Entry {
    Time due;
    std::uint64_t order;
    Timer* timer;

    bool operator<(const Entry& other) const {
      return due != other.due ? due < other.due : order < other.order;
    }
  };

  void arm(Timer& timer, Time due);
  void disarm(Timer& timer);
  void sift(std::size_t position, Entry entry);
  void place(std::size_t position, const Entry& entry);

  /// A binary heap whose timers know their positions, so that they move without leaving stale
  /// entries behind.
  std::vector<Entry> heap_;
  /// Starts above zero, so that code which takes zero for "unset" behaves as on a real clock.
  Time now_{std::chrono::seconds(1)};
  std::uint64_t next_order_ = 0;
};

class Timer {
 public:
  Timer(EventQueue& events, absl::AnyInvocable<void()> on_fire)
      : events_(events), on_fire_(std::move(on_fire)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { disarm(); }

  /// Replaces any previous due time. A time in the past means now, and `kNever` disarms.
  void arm(Time due) { due == kNever ? disarm() : events_.arm(*this, due); }

  /// Arms the timer, unless it would fire by `due` anyway.
  void arm_by(Time due) {
    if (position_ == kDisarmed || due < events_.heap_[position_].due) arm(due);
  }

  void disarm() {
    if (position_ != kDisarmed) events_.disarm(*this);
  }

 private:
  friend class EventQueue;

  static constexpr std::size_t kDisarmed = std::numeric_limits<std::size_t>::max();

  EventQueue& events_;
  absl::AnyInvocable<void()> on_fire_;
  std::size_t position_ = kDisarmed;
};

/// Passes each item to a callback at its due time. Items may be added in any order.
template <typename Item>
class DelayQueue {
 public:
  DelayQueue(EventQueue& events, absl::AnyInvocable<void(Item)> on_due)
      : on_due_(std::move(on_due)), timer_(events, [this] { fire_first(); }) {}

  void add(Time due, Item item) {
    entries_.push_back({due, next_order_++, std::move(item)});
    std::ranges::push_heap(entries_, is_later);
    timer_.arm_by(due);
  }

  template <typename Visitor>
  void for_each(Visitor visit) {
    for (Entry& entry : entries_) visit(entry.item);
  }

  void clear() {
    timer_.disarm();
    // An item's destructor may add another.
    std::exchange(entries_, {}).clear();
  }

 private:
  struct Entry {
    Time due;
    std::uint64_t order;
    Item item;
  };

  static bool is_later(const Entry& a, const Entry& b) {
    return std::tie(a.due, a.order) > std::tie(b.due, b.order);
  }

  void fire_first() {
    std::ranges::pop_heap(entries_, is_later);
    Item item = std::move(entries_.back().item);
    entries_.pop_back();
    if (!entries_.empty()) timer_.arm(entries_.front().due);
    on_due_(std::move(item));
  }

  std::vector<Entry> entries_;
  std::uint64_t next_order_ = 0;
  absl::AnyInvocable<void(Item)> on_due_;
  Timer timer_;
};

}  // namespace rpc::sim
