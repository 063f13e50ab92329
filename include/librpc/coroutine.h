// C++20 coroutines for callers and handlers.
//
// A handler that returns `Task<>` is a coroutine, and `Endpoint::serve` accepts it like any other.
// Such a handler must take its `Request` by value. If it has captures, it must not be replaced
// while it is suspended.
//
// GCC 12 can destroy a temporary twice if it appears in an expression with `co_await`, and is a
// lambda with captures or a braced aggregate whose members have destructors. Store such a temporary
// in a named variable first.
#pragma once

#include <absl/status/statusor.h>

#include <coroutine>
#include <memory>
#include <optional>
#include <utility>

#include "librpc/endpoint.h"
#include "librpc/task.h"  // IWYU pragma: export

namespace rpc {

/// A `Session` or a `Channel`.
template <typename T>
concept Callable = requires(const T& target) { target.call_and_wait(MethodId(), Bytes()); };

namespace detail {

/// The references are used only before the coroutine suspends.
template <typename Target, typename Payload>
struct CallAwaiter : std::suspend_always {
  bool await_suspend(std::coroutine_handle<> waiter) {
    // Once the call is accepted, another thread may resume the coroutine and destroy this object.
    CallId* const id_out = id;
    const absl::StatusOr<CallId> call =
        target.call(method, std::move(payload), options, [this, waiter](Response arrived) {
          response.emplace(std::move(arrived));
          waiter.resume();
        });
    if (id_out != nullptr) *id_out = call.value_or(CallId());
    if (call.ok()) return true;
    ResponseParts refusal{
        .payload = {}, .status = call.status(), .execution = Execution::kNotExecuted};
    response.emplace(refusal);
    return false;
  }

  const Target& target;
  MethodInfo method;
  Payload& payload;
  const CallOptions& options;
  CallId* id;
  std::optional<Response>& response;
};

template <typename Target, typename Payload>
Task<Response> await_call(const Target& target, MethodInfo method, Payload& payload,
                          const CallOptions& options, CallId* id) {
  std::optional<Response> response;
  CallAwaiter<Target, Payload> call{{}, target, method, payload, options, id, response};
  co_await call;
  co_return *std::move(response);
}

struct SleepAwaiter : std::suspend_always {
  // An endpoint destroys the timer tasks that it never ran. This deleter resumes the coroutine even
  // then, so that its frame does not leak.
  struct Resume {
    void operator()(SleepAwaiter* sleep) const { sleep->sleeper.resume(); }
  };

  void await_suspend(std::coroutine_handle<> waiter) {
    sleeper = waiter;
    // `run_after` throws on the wrong thread. The pointer is set only afterwards, so that unwinding
    // does not resume the coroutine too.
    const auto alarm = std::make_shared<std::unique_ptr<SleepAwaiter, Resume>>();
    endpoint.run_after(delay, [alarm] {
      (*alarm)->is_due = true;
      alarm->reset();
    });
    alarm->reset(this);
  }

  void await_resume() const {
    if (!is_due) throw EndpointDestroyed();
  }

  Endpoint& endpoint;
  Duration delay;
  std::coroutine_handle<> sleeper = {};
  bool is_due = false;
};

/// Awaits the next message of a stream. Unlike a Task, it allocates nothing.
struct ReadAwaiter {
  bool await_ready() {
    message = stream.try_read();
    return message || stream.is_at_end();
  }

  bool await_suspend(std::coroutine_handle<> waiter) {
    do {
      absl::AnyInvocable<void()> look_again = [this, waiter] {
        if (await_ready() || !await_suspend(waiter)) waiter.resume();
      };
      if (wait_for_readable(stream, look_again)) return true;
    } while (!await_ready());
    return false;
  }

  std::optional<Bytes> await_resume() const { return message; }

  const Stream& stream;
  std::optional<Bytes> message = {};
};

/// Waits until `message` has been queued, or the write has failed permanently.
class WriteAwaiter {
 public:
  WriteAwaiter(const Stream& stream, Bytes message) : stream_(stream), message_(message) {}

  bool await_ready() {
    status_ = stream_.write(message_);
    return status_.ok() || status_ != stream_full();
  }

  bool await_suspend(std::coroutine_handle<> waiter) {
    do {
      absl::AnyInvocable<void()> try_again = [this, waiter] {
        if (await_ready() || !await_suspend(waiter)) waiter.resume();
      };
      if (wait_for_writable(stream_, try_again)) return true;
    } while (!await_ready());
    return false;
  }

  absl::Status await_resume() { return std::move(status_); }

 private:
  const Stream& stream_;
  Bytes message_;
  absl::Status status_;
};

struct FinishAwaiter : std::suspend_always {
  void await_suspend(std::coroutine_handle<> waiter) {
    // The stream's handle is copied, since the coroutine may resume and destroy its own before
    // `finish` returns.
    ClientStream(stream).finish([this, waiter](Response outcome) {
      response.emplace(std::move(outcome));
      waiter.resume();
    });
  }

  const ClientStream& stream;
  std::optional<Response>& response;
};

/// Returns a function that wakes the endpoint from any thread, and may outlive it.
LIBRPC_API absl::AnyInvocable<void()> waker_of(const Endpoint& endpoint);

/// Awaits a task, and leaves its result in it.
template <typename TaskAwaiter>
struct DoneAwaiter : TaskAwaiter {
  void await_resume() const {}
};

template <typename T>
Task<> wake_when_done(std::shared_ptr<Task<T>> task, absl::AnyInvocable<void()> wake) {
  DoneAwaiter<decltype(task->operator co_await())> done{task->operator co_await()};
  co_await done;
  wake();
}

}  // namespace detail

/// Starts a call immediately, like `Session::call`, so no argument need outlive this function. A
/// refused call yields a failed `Response`. The task finishes where the target's callbacks run.
/// `id`, if given, receives the id to pass to `cancel`. Any thread.
template <Callable Target>
Task<Response> async_call(const Target& target, MethodInfo method, Bytes payload,
                          const CallOptions& options = {}, CallId* id = nullptr) {
  return detail::await_call(target, method, payload, options, id);
}

template <Callable Target>
Task<Response> async_call(const Target& target, MethodInfo method, MsgBuf&& payload,
                          const CallOptions& options = {}, CallId* id = nullptr) {
  return detail::await_call(target, method, payload, options, id);
}

/// `async_read` awaits a stream's next message, and yields nothing at the end. `async_write` queues
/// `message` once the stream is writable, and yields a status. The result of either must be awaited
/// immediately, and the arguments must stay valid until it finishes.
[[nodiscard]] inline detail::ReadAwaiter async_read(const Stream& stream) { return {stream}; }
[[nodiscard]] inline detail::WriteAwaiter async_write(const Stream& stream, Bytes message) {
  return {stream, message};
}

/// Half-closes `stream`, discards its unread messages, and yields the call's outcome.
inline Task<Response> async_finish(ClientStream stream) {
  std::optional<Response> response;
  detail::FinishAwaiter finish{{}, stream, response};
  co_await finish;
  co_return *std::move(response);
}

/// Finishes after `delay` on the endpoint's clock, or throws `EndpointDestroyed`. Endpoint's thread
/// only.
inline Task<> sleep_for(Endpoint& endpoint, ClampedDuration delay) {
  detail::SleepAwaiter sleep{{}, endpoint, delay};
  co_await sleep;
}

/// Runs the endpoint until `task` is done, and returns its result. The task may finish on any
/// thread. A `stop()` does not interrupt this function, and applies to the next `run` method
/// instead.
template <typename T>
T run_task(Endpoint& endpoint, Task<T> task) {
  const auto shared = std::make_shared<Task<T>>(std::move(task));
  detail::wake_when_done(shared, detail::waker_of(endpoint));
  bool was_stopped = false;
  while (!endpoint.run_until([&shared] { return shared->done(); })) was_stopped = true;
  if (was_stopped) endpoint.stop();
  return shared->take();
}

}  // namespace rpc
