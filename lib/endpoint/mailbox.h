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

/// A queue of tasks and a stop flag, with a descriptor that wakes the loop only if it sleeps.
class Mailbox {
 public:
  using Task = absl::AnyInvocable<void()>;

  /// A simulated endpoint has no `wake_event`, and is woken through its clock.
  Mailbox(std::size_t limit, net::FileDescriptor wake_event, VirtualClock* simulated)
      : limit_(limit), wake_event_(std::move(wake_event)), simulated_(simulated) {}

  /// Any thread. `make_task` runs only if there is room, so a refusal takes nothing.
  absl::Status offer(absl::FunctionRef<Task()> make_task);

  /// Any thread. For what must not be refused, and has a bound of its own: answers, cancels and
  /// closes. Once the endpoint has gone, the task is destroyed without running.
  void post(Task task);

  /// Any thread, or a signal handler.
  void request_stop();

  // The rest is for the loop's thread.

  bool has_tasks() const { return has_tasks_.load(std::memory_order_relaxed); }
  /// `tasks` must be empty. Its storage is reused.
  void take_tasks(std::vector<Task>& tasks);
  bool take_stop() { return stop_.load(std::memory_order_relaxed) && stop_.exchange(false); }

  /// Whether `fork` made this copy, and `claim` has not been called since.
  bool is_inherited() const { return is_inherited_.load(std::memory_order_relaxed); }
  void claim() { is_inherited_ = false; }

  int wake_fd() const { return wake_event_.get(); }
  /// False if there is work, in which case the loop must not sleep. `wake_up` follows either way.
  bool prepare_to_sleep(bool heeds_stop);
  void wake_up();

  void close();

 private:
  void notify();

  std::atomic<bool> has_tasks_ = false;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> is_sleeping_ = false;
  std::atomic<bool> is_inherited_ = false;
  /// Writes to the descriptor that were promised and not yet read.
  std::uint64_t unread_wakes_ = 0;
  std::size_t limit_;
  net::FileDescriptor wake_event_;
  VirtualClock* simulated_;

  /// In a child, the next pass looks here, and so learns of the fork at no cost to other passes.
  ForkSafeMutex mutex_{[this] { is_inherited_ = has_tasks_ = true; }};
  std::vector<Task> tasks_;
  bool is_closed_ = false;
};

}  // namespace rpc::detail
