// How other threads reach an endpoint's loop.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "lib/base/file_descriptor.h"
#include "lib/base/fork_safe_mutex.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// A queue of tasks and a stop flag, with an eventfd that is written only when the loop is asleep.
class Mailbox {
 public:
  using Task = absl::AnyInvocable<void()>;

  /// A simulated endpoint has no `wake_event`, and is woken through its clock.
  Mailbox(std::size_t limit, net::FileDescriptor wake_event, VirtualClock* simulated)
      : limit_(limit), wake_event_(std::move(wake_event)), simulated_(simulated) {}

  /// Queues a task, unless the mailbox is full or closed. `make_task` runs only on success, so
  /// after a refusal the caller keeps what the task would have captured. Any thread.
  absl::Status offer(absl::FunctionRef<Task()> make_task);

  /// Queues a task regardless of the limit. It is for work that must not be refused and is bounded
  /// elsewhere: answers, cancellations and closes. Once the endpoint has been destroyed, the task
  /// is destroyed without running. Any thread.
  void post(Task task);

  /// Any thread, or a signal handler.
  void request_stop();

  // Only the loop's thread may call the methods below.

  bool has_tasks() const { return has_tasks_.load(std::memory_order_relaxed); }
  /// Moves the queued tasks into `tasks`, which must be empty. The mailbox reuses its storage.
  void take_tasks(std::vector<Task>& tasks);
  bool take_stop() { return stop_.load(std::memory_order_relaxed) && stop_.exchange(false); }

  /// Whether this object was copied by `fork`, and `claim` has not been called since.
  bool is_inherited() const { return is_inherited_.load(std::memory_order_relaxed); }
  void claim() { is_inherited_ = false; }

  int wake_fd() const { return wake_event_.get(); }
  /// Returns false if there is work, in which case the loop must not sleep. `wake_up` must be
  /// called afterwards in either case.
  bool prepare_to_sleep(bool wakes_on_stop);
  void wake_up();

  void close();

 private:
  void notify();

  std::atomic<bool> has_tasks_ = false;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> is_sleeping_ = false;
  std::atomic<bool> is_inherited_ = false;
  /// How many writes to the eventfd other threads have made, or are about to make, that have not
  /// been read.
  std::uint64_t unread_wakes_ = 0;
  std::size_t limit_;
  net::FileDescriptor wake_event_;
  VirtualClock* simulated_;

  /// In the child of a `fork`, the hook sets `has_tasks_` so that the next pass checks the mailbox
  /// and detects the fork. Ordinary passes then need no check of their own.
  ForkSafeMutex mutex_{[this] { is_inherited_ = has_tasks_ = true; }};
  std::vector<Task> tasks_;
  bool is_closed_ = false;
};

}  // namespace rpc::detail
