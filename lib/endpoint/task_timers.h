// The tasks of `Endpoint::run_after`.
#pragma once

#include <absl/functional/any_invocable.h>

#include <memory>
#include <utility>

#include "lib/base/list.h"
#include "lib/call/upcalls.h"
#include "lib/time/timing_wheel.h"

namespace rpc::detail {

class TaskTimers {
 public:
  explicit TaskTimers(Alarm& alarm) : wheel_(&alarm) {}
  TaskTimers(const TaskTimers&) = delete;
  TaskTimers& operator=(const TaskTimers&) = delete;
  ~TaskTimers() {
    while (!owned_.empty()) delete &owned_.pop_front();
  }

  void add(Time due, absl::AnyInvocable<void()> task) {
    auto* entry = new Entry;
    entry->task = std::move(task);
    owned_.push_back(*entry);
    wheel_.schedule(*entry, due);
  }

  Time next_check() const { return wheel_.next_check(); }

  /// Returns whether any ran.
  bool run(Time now, Upcalls& upcalls) {
    bool has_run = false;
    wheel_.expire(now, [&](Entry& entry) {
      const std::unique_ptr<Entry> owner(&entry);
      upcalls.run(entry.task);
      has_run = true;
    });
    return has_run;
  }

 private:
  struct Owned;
  struct Entry : Timer<TaskTimers>, ListNode<Owned> {
    absl::AnyInvocable<void()> task;
  };

  /// Ticks of 256 ns, so that simulated handlers and load generators keep their timing.
  TimingWheel<Entry, TaskTimers, 8> wheel_;
  List<Entry, Owned> owned_;
};

}  // namespace rpc::detail
