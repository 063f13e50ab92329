// Runs the application's code, which may throw and may call back into the library.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstddef>
#include <deque>
#include <exception>
#include <utility>

#include "lib/base/branch.h"
#include "lib/time/alarm.h"

namespace rpc::detail {

class Upcalls {
 public:
  explicit Upcalls(Alarm& alarm) : alarm_(alarm) {}

  /// Keeps the first exception for `rethrow`, so that the pass can finish.
  template <typename Function>
  void run(Function&& function) noexcept {
    try {
      std::forward<Function>(function)();
    } catch (...) {
      keep_exception();
    }
  }

  /// Runs `task` later in the pass, or in the next, when no session is in the middle of a change.
  void defer(absl::AnyInvocable<void()> task) {
    deferred_.push_back(std::move(task));
    alarm_.set_now();
  }
  bool has_deferred() const { return !deferred_.empty(); }

  /// Leaves those that the tasks add, so that a callback that keeps cancelling cannot hold the
  /// loop.
  void run_deferred() {
    for (std::size_t left = deferred_.size(); left != 0; --left) {
      absl::AnyInvocable<void()> task = std::move(deferred_.front());
      deferred_.pop_front();
      run(task);
    }
  }

  void rethrow() {
    if (rarely(exception_ != nullptr)) throw_kept();
  }

 private:
  [[noreturn, gnu::noinline]] void throw_kept() {
    std::rethrow_exception(std::exchange(exception_, nullptr));
  }

  [[gnu::noinline]] void keep_exception() {
    if (exception_ == nullptr) exception_ = std::current_exception();
  }

  Alarm& alarm_;
  std::deque<absl::AnyInvocable<void()>> deferred_;
  std::exception_ptr exception_;
};

}  // namespace rpc::detail
