// The return type of librpc's coroutines. The awaitable operations are in librpc/coroutine.h.
#pragma once

#include <atomic>
#include <coroutine>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "librpc/status.h"
#include "librpc/types.h"

namespace rpc {

/// Thrown in a coroutine that sleeps on an endpoint when that endpoint is destroyed, so that the
/// coroutine and those that await it unwind. They must not use the endpoint again.
class LIBRPC_API EndpointDestroyed : public std::runtime_error {
 public:
  EndpointDestroyed() : std::runtime_error("the endpoint was destroyed") {}
};

namespace detail {

LIBRPC_API void log_task_exception(const char* what) noexcept;

/// The state that a coroutine shares with the owner of its Task, which may be on another thread.
/// Whichever of the two finishes with it last destroys the coroutine's frame.
class TaskState {
 public:
  std::suspend_never initial_suspend() noexcept { return {}; }
  auto final_suspend() noexcept { return Finish{*this}; }
  void unhandled_exception() noexcept { exception_ = std::current_exception(); }

  bool is_done() const { return next_.load(std::memory_order_acquire) == this; }

  /// Arranges for `waiter` to be resumed when the coroutine finishes. Returns false if it already
  /// has, in which case `waiter` is not resumed.
  bool resume_when_done(std::coroutine_handle<> waiter) {
    void* running = nullptr;
    return next_.compare_exchange_strong(running, waiter.address(), std::memory_order_acq_rel);
  }

  void release(std::coroutine_handle<> frame) noexcept {
    if (next_.exchange(&next_, std::memory_order_acq_rel) == this) destroy(frame);
  }

 protected:
  void rethrow() {
    if (exception_ != nullptr) std::rethrow_exception(std::exchange(exception_, nullptr));
  }

 private:
  struct Finish : std::suspend_always {
    explicit Finish(TaskState& task) : state(&task) {}

    std::coroutine_handle<> await_suspend(std::coroutine_handle<> frame) const noexcept {
      // After the exchange, the owner may destroy the frame and this object in it.
      TaskState* const task = state;
      const void* const unowned = &task->next_;
      void* const next = task->next_.exchange(task, std::memory_order_acq_rel);
      if (next == unowned) task->destroy(frame);
      if (next == unowned || next == nullptr) return std::noop_coroutine();
      return std::coroutine_handle<>::from_address(next);
    }

    TaskState* state;
  };

  void destroy(std::coroutine_handle<> frame) noexcept {
    if (exception_ == nullptr) return frame.destroy();
    try {
      // A Request that is destroyed during unwinding tells its caller that the handler threw.
      const auto destroy_frame = [](std::coroutine_handle<>* handle) { handle->destroy(); };
      const std::unique_ptr<std::coroutine_handle<>, decltype(destroy_frame)> guard(&frame);
      rethrow();
    } catch (const EndpointDestroyed&) {  // NOLINT(bugprone-empty-catch): an orderly end.
    } catch (const std::exception& error) {
      log_task_exception(error.what());
    } catch (...) {
      log_task_exception("an exception of an unknown type");
    }
  }

  std::exception_ptr exception_;
  /// Null while the coroutine runs, `this` once it is done, `&next_` once the Task has been
  /// destroyed, or else the address of the awaiting coroutine. It must not be the first member, or
  /// `this` and `&next_` would be equal.
  std::atomic<void*> next_ = nullptr;
};

template <typename T>
class TaskResult : public TaskState {
 public:
  void return_value(T value) { value_.emplace(std::move(value)); }

  T take() {
    rethrow();
    return *std::move(value_);
  }

 private:
  std::optional<T> value_;
};

template <>
class TaskResult<void> : public TaskState {
 public:
  void return_void() {}
  void take() { rethrow(); }
};

}  // namespace detail

/// A coroutine that starts as soon as it is called, so several can be in progress before any is
/// awaited. `co_await` returns its result or rethrows its exception, once. The awaiting coroutine
/// resumes on the thread where this one finished.
///
/// Destroying a Task does not stop the coroutine. Its result is then discarded, and an exception
/// that escapes it is logged. Reference parameters, and a lambda's captures, must last for as long
/// as the coroutine uses them.
template <typename T = void>
class Task {
 public:
  struct promise_type : detail::TaskResult<T> {
    Task get_return_object() { return Task(Frame::from_promise(*this)); }
  };

  Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
  Task& operator=(Task&& other) noexcept {
    Task moved(std::move(other));
    std::swap(frame_, moved.frame_);
    return *this;
  }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() {
    if (frame_) frame_.promise().release(frame_);
  }

  bool done() const { return !frame_ || frame_.promise().is_done(); }

  /// Returns the result, for code that is not a coroutine. Throws `UsageError` if the task is not
  /// `done()`, or if the result has already been taken.
  T take() {
    if (!frame_) throw UsageError("this Task has already been awaited or moved from");
    if (!done()) throw UsageError("this Task has not finished, or is being awaited elsewhere");
    const Task finished(std::move(*this));
    return finished.frame_.promise().take();
  }

  auto operator co_await() { return Awaiter{this}; }

 private:
  using Frame = std::coroutine_handle<promise_type>;

  struct Awaiter {
    bool await_ready() const { return task->done(); }
    bool await_suspend(std::coroutine_handle<> waiter) const {
      return task->frame_.promise().resume_when_done(waiter);
    }
    T await_resume() const { return task->take(); }

    Task* task;
  };

  explicit Task(Frame frame) : frame_(frame) {}

  Frame frame_;
};

}  // namespace rpc
