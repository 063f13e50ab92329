// Runs the application's code, which may throw and may call back into the library.
#pragma once

#include <absl/functional/any_invocable.h>

#include <chrono>
#include <cstddef>
#include <deque>
#include <exception>
#include <utility>

#include "lib/base/branch.h"
#include "lib/base/log.h"
#include "lib/time/alarm.h"

namespace rpc::detail {

class Upcalls {
 public:
  explicit Upcalls(Alarm& alarm) : alarm_(alarm) {}

  /// Stores the first exception for `rethrow`, so that the loop's pass can finish. Any more are
  /// logged.
  template <typename Function>
  void run(Function&& function) noexcept {
    try {
      std::forward<Function>(function)();
    } catch (...) {
      store_exception();
    }
  }

  /// Runs `task` later in this pass or in the next, when no session is being modified.
  void defer(absl::AnyInvocable<void()> task) {
    deferred_.push_back(std::move(task));
    alarm_.set_now();
  }
  bool has_deferred() const { return !deferred_.empty(); }

  /// Tasks that are added meanwhile wait for the next call, so that a callback that keeps
  /// cancelling cannot starve the loop.
  void run_deferred() {
    for (std::size_t left = deferred_.size(); left != 0; --left) {
      absl::AnyInvocable<void()> task = std::move(deferred_.front());
      deferred_.pop_front();
      run(task);
    }
  }

  void rethrow() {
    if (rarely(exception_ != nullptr)) rethrow_stored();
  }

 private:
  [[noreturn, gnu::noinline]] void rethrow_stored() {
    std::rethrow_exception(std::exchange(exception_, nullptr));
  }

  [[gnu::noinline]] void store_exception() {
    if (exception_ == nullptr) {
      exception_ = std::current_exception();
    } else if (log_limiter_.allow(Time(std::chrono::steady_clock::now().time_since_epoch()))) {
      log(LogLevel::kError,
          "a callback or a task threw, after another whose exception is to be rethrown: " +
              describe_exception(std::current_exception()));
    }
  }

  Alarm& alarm_;
  std::deque<absl::AnyInvocable<void()>> deferred_;
  std::exception_ptr exception_;
  LogLimiter log_limiter_;
};

}  // namespace rpc::detail
