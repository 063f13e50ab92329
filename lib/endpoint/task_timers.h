// The tasks of `Endpoint::run_after`.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/any_invocable.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "lib/base/list.h"
#include "lib/call/upcalls.h"
#include "lib/time/timing_wheel.h"
#include "librpc/endpoint.h"

namespace rpc::detail {

class TaskTimers {
 public:
  explicit TaskTimers(Alarm& alarm) : wheel_(&alarm) {}
  TaskTimers(const TaskTimers&) = delete;
  TaskTimers& operator=(const TaskTimers&) = delete;
  ~TaskTimers() {
    while (!owned_.empty()) delete &owned_.pop_front();
  }

  TimerId add(Time due, absl::AnyInvocable<void()> task) {
    auto* entry = new Entry;
    entry->task = std::move(task);
    entry->id = ++last_id_;
    owned_.push_back(*entry);
    by_id_.emplace(entry->id, entry);
    wheel_.schedule(*entry, due);
    return {entry->id};
  }

  bool cancel(TimerId timer) { return take(timer.value) != nullptr; }

  Time next_check() const { return wheel_.next_check(); }

  /// Runs the tasks that are due, and returns whether there were any.
  bool run(Time now, Upcalls& upcalls) {
    bool has_run = false;
    wheel_.expire(now, [&](Entry& entry) {
      upcalls.run(take(entry.id)->task);
      has_run = true;
    });
    return has_run;
  }

  void trim() { by_id_.rehash(0); }

 private:
  struct Owned;
  struct Entry : Timer<TaskTimers>, ListNode<Owned> {
    absl::AnyInvocable<void()> task;
    std::uint64_t id = 0;
  };

  std::unique_ptr<Entry> take(std::uint64_t id) {
    const auto found = by_id_.extract(id);
    if (found.empty()) return nullptr;
    // Unschedule the timer first, since destroying its task can run application code, which may
    // poll.
    found.mapped()->cancel();
    return std::unique_ptr<Entry>(found.mapped());
  }

  /// Ticks of 256 ns, so that simulated handlers and load generators keep their timing.
  TimingWheel<Entry, TaskTimers, 8> wheel_;
  /// Kept in insertion order, so that a simulation destroys the tasks in the same order on every
  /// run.
  List<Entry, Owned> owned_;
  absl::flat_hash_map<std::uint64_t, Entry*> by_id_;
  std::uint64_t last_id_ = 0;
};

}  // namespace rpc::detail
