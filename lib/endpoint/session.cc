#include "librpc/session.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/call_wait.h"
#include "lib/endpoint/event_loop.h"
#include "lib/memory/access.h"

namespace rpc {
namespace detail {
namespace {

using SharedHandle = std::shared_ptr<SessionHandle>;

absl::Status no_session() {
  return make_status(Cause::kSessionClosed, "this Session is not a handle to any session");
}

bool is_local(const SharedHandle& handle) {
  return usually(handle != nullptr) && usually(handle->shared->owner.is_current());
}

/// For a call that the session's caller did not take.
absl::Status refuse_call(const SessionHandle& handle, std::size_t size) {
  CallContext& context = handle.shared->loop.context();
  ++context.counters.calls_refused;
  if (handle.caller == nullptr) return handle.status();
  const std::size_t limit = handle.connection->max_message_bytes();
  if (size > limit) return too_large("request", size, limit);
  if (!context.calls.is_full()) return pool_exhausted(size, context.pool.limit_bytes());
  return make_status(
      Cause::kOverloaded,
      concat("this endpoint has reached its max_pending_calls of ", context.calls.limit()));
}

/// `buffer` holds `payload` and may be taken over, unless it is null.
StartedCall start_call(const SharedHandle& handle, MethodId method, Bytes payload, MsgBuf* buffer,
                       const CallOptions& options) {
  if (!is_local(handle) || rarely(handle->caller == nullptr)) return {};
  handle->shared->notice_work();
  if (rarely(handle->id >= Engine::kCachedSessions) &&
      std::exchange(handle->shared->last_called, handle->id) != handle->id) {
    handle->connection->prefetch_for_send();
  }
  return handle->caller->start(method, payload, buffer, options);
}

/// Hands the call to the endpoint's thread. `buffer` is taken only if the call is accepted.
absl::StatusOr<CallId> post_call(const SharedHandle& handle, MethodId method, Bytes payload,
                                 MsgBuf* buffer, const CallOptions& options, Callback&& on_done,
                                 std::shared_ptr<CallWait> wait = nullptr) {
  if (handle == nullptr) return no_session();
  if (handle->state() >= SessionState::kClosing) return handle->status();
  LoopHandle& loop = *handle->shared;
  if (payload.size() > loop.max_message_bytes) {
    return too_large("request", payload.size(), loop.max_message_bytes);
  }
  // Copied here, and not under the mailbox's lock.
  std::optional<MsgBuf> copy = MsgBuf();
  if (buffer == nullptr) {
    copy = hold_payload(payload, nullptr, [&](std::size_t size) {
      return loop.memory->allocate_on_heap(size, Purpose::kRequest);
    });
  }
  if (!copy) return pool_exhausted(payload.size(), loop.memory->limit_bytes());
  const Time deadline = options.timeout ? after(loop.clock.now(), *options.timeout) : kNever;
  const CallId alias = CallDirectory::foreign_alias(++loop.calls_from_other_threads);
  absl::Status status = loop.mailbox.offer([&]() -> Mailbox::Task {
    return [handle, method, deadline, alias, options = options, wait = std::move(wait),
            request = std::move(buffer != nullptr ? *buffer : *copy),
            on_done = std::move(on_done)]() mutable {
      options.timeout = until(deadline, handle->shared->clock.now());
      // Its waiter has been told that it did not run.
      if (wait != nullptr && !wait->claim()) options.timeout = Duration::zero();
      const std::size_t size = request.size();
      const StartedCall started = start_call(handle, method, request.bytes(), &request, options);
      request = {};
      if (started.on_done == nullptr) {
        return fail_callback(on_done, refuse_call(*handle, size), Execution::kNotExecuted);
      }
      *started.on_done = std::move(on_done);
      handle->caller->rename(started.id, alias);
    };
  });
  if (!status.ok()) return status;
  return alias;
}

Response failure(absl::Status status, Execution execution) {
  ResponseParts parts{.payload = {}, .status = std::move(status), .execution = execution};
  return Response(parts);
}

Callback deliver_to(std::shared_ptr<CallWait> wait) {
  return [wait = std::move(wait)](Response response) { wait->deliver(std::move(response)); };
}

/// Sleeps until the endpoint's thread ends the call, or has plainly failed to do so in time.
Response sleep_on_call(const SessionHandle& handle, MethodId method, CallWait& wait,
                       Duration time_left) {
  // A loop that is running knows better whether the call was sent, so it is given time to say.
  constexpr Duration kGrace = std::chrono::milliseconds(20);
  std::optional<std::chrono::steady_clock::time_point> give_up_at;
  if (time_left < wire::RequestHeader::kNoTimeout) {
    give_up_at = std::chrono::steady_clock::now() + std::max(time_left, Duration::zero()) + kGrace;
  }
  if (std::optional<Response> response = wait.take(give_up_at)) return *std::move(response);
  return failure(make_status(Cause::kDeadlineExceeded,
                             call_message(handle.peer, method,
                                          "the call's timeout has passed, and the endpoint's "
                                          "thread is not polling")),
                 wait.claim() ? Execution::kNotExecuted : Execution::kUnknown);
}

Response wait_on_other_thread(const SharedHandle& handle, MethodId method, Bytes payload,
                              MsgBuf* buffer, CallOptions options) {
  const Duration timeout = options.timeout.value_or(Duration::max());
  // A wait that may end before the loop knows of it cannot lend the loop the caller's memory.
  std::span<std::byte> destination;
  if (timeout < wire::RequestHeader::kNoTimeout) std::swap(destination, options.response_buffer);
  const auto wait = std::make_shared<CallWait>();
  const absl::StatusOr<CallId> id =
      post_call(handle, method, payload, buffer, options, deliver_to(wait), wait);
  if (!id.ok()) return failure(id.status(), Execution::kNotExecuted);
  Response response = sleep_on_call(*handle, method, *wait, timeout);
  if (!response.ok() || destination.empty() || destination.size() < response.payload().size()) {
    return response;
  }
  ResponseParts parts{
      .payload = {destination.data(), copy_bytes(response.payload(), destination.data())}};
  return Response(parts);
}

/// Returns when the call has ended, or another thread wants the endpoint.
void poll_for_call(const SharedHandle& handle, CallId id, const CallWait& wait) {
  EventLoop& loop = handle->shared->loop;
  try {
    loop.run([&] { return wait.has_response() || handle->shared->owner.is_wanted(); },
             Duration::max(), EventLoop::Interrupts::kNone);
  } catch (...) {
    // A simulated wait runs other endpoints, which may throw. The call must not outlive its
    // `response_buffer`.
    to_session(handle).cancel(id);
    while (!wait.has_response()) loop.poll();
    throw;
  }
}

/// `buffer` holds `payload` and may be taken over, unless it is null.
Response wait_for_call(const SharedHandle& handle, MethodId method, Bytes payload, MsgBuf* buffer,
                       const CallOptions& options) {
  if (handle == nullptr) return failure(no_session(), Execution::kNotExecuted);
  LoopHandle& shared = *handle->shared;
  OwnerThread::Hold hold(shared.owner);
  if (!hold) return wait_on_other_thread(handle, method, payload, buffer, options);

  shared.loop.check_may_poll();
  const Time deadline = options.timeout ? after(shared.clock.now(), *options.timeout) : kNever;
  const Session session = to_session(handle);
  const auto wait = std::make_shared<CallWait>();
  const absl::StatusOr<CallId> id =
      buffer != nullptr ? session.call(method, std::move(*buffer), options, deliver_to(wait))
                        : session.call(method, payload, options, deliver_to(wait));
  if (!id.ok()) return failure(id.status(), Execution::kNotExecuted);
  poll_for_call(handle, *id, *wait);
  if (wait->has_response()) return *wait->take(std::nullopt);

  // The thread that is taking over will end the call. Only it can give back a `response_buffer`.
  wait->claim();
  const Duration time_left =
      options.response_buffer.empty() ? until(deadline, shared.clock.now()) : Duration::max();
  hold.release();
  return sleep_on_call(*handle, method, *wait, time_left);
}

/// Runs `action(Connection&)` on the endpoint's thread, unless the session has ended by then.
template <typename Action>
void with_connection(const SharedHandle& handle, bool must_queue, Action action) {
  if (handle == nullptr || handle->state() >= SessionState::kClosed) return;
  auto task = [handle, action] {
    if (handle->connection == nullptr) return;
    action(*handle->connection);
    handle->shared->notice_work();
  };
  if (is_local(handle) && !must_queue) return task();
  handle->shared->mailbox.post(std::move(task));
}

}  // namespace
}  // namespace detail

[[gnu::flatten]] detail::StartedCall Session::start(MethodId method, Bytes payload,
                                                    const CallOptions& options) const {
  return detail::start_call(handle_, method, payload, nullptr, options);
}

absl::StatusOr<CallId> Session::post_or_refuse(MethodId method, Bytes payload, MsgBuf* buffer,
                                               const CallOptions& options,
                                               Callback&& on_done) const {
  if (detail::is_local(handle_)) return detail::refuse_call(*handle_, payload.size());
  return detail::post_call(handle_, method, payload, buffer, options, std::move(on_done));
}

absl::StatusOr<CallId> Session::call(MethodId method, Bytes payload, const CallOptions& options,
                                     Callback&& on_done) const {
  const detail::StartedCall started = start(method, payload, options);
  if (started.on_done == nullptr)
    return post_or_refuse(method, payload, nullptr, options, std::move(on_done));
  std::construct_at(started.on_done, std::move(on_done));
  return started.id;
}

absl::StatusOr<CallId> Session::call(MethodId method, MsgBuf&& payload, const CallOptions& options,
                                     Callback&& on_done) const {
  const detail::StartedCall started =
      detail::start_call(handle_, method, payload.bytes(), &payload, options);
  if (started.on_done == nullptr)
    return post_or_refuse(method, payload.bytes(), &payload, options, std::move(on_done));
  *started.on_done = std::move(on_done);
  // A short request was copied to its packet.
  payload = {};
  return started.id;
}

Response Session::call_and_wait(MethodId method, Bytes payload, const CallOptions& options) const {
  return detail::wait_for_call(handle_, method, payload, nullptr, options);
}

Response Session::call_and_wait(MethodId method, MsgBuf&& payload,
                                const CallOptions& options) const {
  return detail::wait_for_call(handle_, method, payload.bytes(), &payload, options);
}

void Session::cancel(CallId call) const {
  // A call from another thread may still be in the mailbox, and the cancel must not overtake it.
  detail::with_connection(
      handle_, detail::CallDirectory::is_foreign(call),
      [call](detail::Connection& connection) { connection.caller().cancel(call); });
}

void Session::close() const {
  detail::with_connection(handle_, false, [](detail::Connection& connection) {
    connection.close(Cause::kSessionClosed);
  });
}

SessionState Session::state() const {
  return handle_ != nullptr ? handle_->state() : SessionState::kClosed;
}

absl::Status Session::status() const {
  return handle_ != nullptr ? handle_->status() : detail::no_session();
}

std::string Session::peer() const { return handle_ != nullptr ? handle_->peer : std::string(); }

PeerIdentity Session::peer_identity() const {
  return handle_ != nullptr ? handle_->peer_identity() : PeerIdentity();
}

absl::Status Session::configure(const SessionOptions& options) const {
  if (state() >= SessionState::kClosed) return status();
  if (!detail::is_local(handle_))
    throw UsageError("Session::configure needs the endpoint's thread");
  detail::EventLoop& loop = handle_->shared->loop;
  const auto algorithm = loop.setup().check(options);
  if (!algorithm.ok()) return algorithm.status();
  handle_->connection->link().set_congestion_control(**algorithm, options.rate_limit_gbps);
  handle_->shared->notice_work();
  return absl::OkStatus();
}

SessionStats Session::stats() const {
  if (state() >= SessionState::kClosed) {
    return handle_ != nullptr && handle_->last_stats != nullptr ? *handle_->last_stats
                                                                : SessionStats();
  }
  if (!detail::is_local(handle_)) throw UsageError("Session::stats needs the endpoint's thread");
  return handle_->connection->stats();
}

}  // namespace rpc
