#include "librpc/session.h"

#include <memory>
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/call_target.h"
#include "lib/endpoint/event_loop.h"
#include "lib/endpoint/registered_memory.h"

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

/// The session that this thread last called, which is already in the CPU's cache and needs no
/// prefetch.
thread_local const void* last_called = nullptr;

/// Returns null unless this thread may start calls directly on the session's Caller.
Caller* local_caller(const SharedHandle& handle) {
  return is_local(handle) ? handle->caller : nullptr;
}

// Prefetches the handle and the connection before reading either, so that their cache misses
// overlap.
void prefetch_session(const SharedHandle& handle, const void* cold_state) {
  prefetch(handle.get());
  prefetch(cold_state, sizeof(Connection));
  if (local_caller(handle) != nullptr) handle->connection->prefetch_for_send();
}

CallId finish_start(StartedCall started, MsgBuf* buffer, Callback& on_done) {
  std::construct_at(started.on_done, std::move(on_done));
  // A short request was copied into its packet, so its buffer is still here and must be released.
  if (buffer != nullptr) *buffer = {};
  return started.id;
}

Response wait_on_session(const SharedHandle& handle, const NewCall& call) {
  return handle != nullptr ? wait_for_call(handle, call)
                           : failure(no_session(), Execution::kNotExecuted);
}

}  // namespace
}  // namespace detail

[[gnu::flatten, gnu::noinline]] detail::StartedCall Session::start(MethodId method, Bytes payload,
                                                                   Duration timeout) const {
  using detail::rarely;
  if (rarely(cold_state_ != nullptr) && detail::last_called != cold_state_) {
    detail::last_called = cold_state_;
    detail::prefetch_session(handle_, cold_state_);
  }
  detail::Caller* const caller = detail::local_caller(handle_);
  if (rarely(caller == nullptr)) return {};
  handle_->shared->wake_simulator();
  return caller->start(method, payload, timeout);
}

absl::StatusOr<CallId> Session::submit(MethodId method, Bytes payload, MsgBuf* buffer,
                                       const CallOptions& options, Callback&& on_done) const {
  if (handle_ == nullptr) return detail::no_session();
  detail::Caller* const caller = detail::local_caller(handle_);
  const detail::StartedCall started =
      caller != nullptr && options.parent == nullptr
          ? caller->start_with_checks(method, payload, buffer, options)
          : detail::StartedCall();
  // `submit_call` also explains a refusal.
  if (started.on_done == nullptr)
    return detail::submit_call(handle_, {method, payload, buffer, options}, std::move(on_done));
  handle_->shared->wake_simulator();
  return detail::finish_start(started, buffer, on_done);
}

absl::StatusOr<CallId> Session::call(MethodId method, Bytes payload, const CallOptions& options,
                                     Callback&& on_done) const {
  const detail::StartedCall started = start(method, payload, options);
  if (started.on_done == nullptr)
    return submit(method, payload, nullptr, options, std::move(on_done));
  return detail::finish_start(started, nullptr, on_done);
}

absl::StatusOr<CallId> Session::call(MethodId method, MsgBuf&& payload, const CallOptions& options,
                                     Callback&& on_done) const {
  const detail::StartedCall started = start(method, payload.bytes(), options);
  if (started.on_done == nullptr)
    return submit(method, payload.bytes(), &payload, options, std::move(on_done));
  return detail::finish_start(started, &payload, on_done);
}

Response Session::call_and_wait(MethodId method, Bytes payload, const CallOptions& options) const {
  return detail::wait_on_session(handle_, {method, payload, nullptr, options});
}

Response Session::call_and_wait(MethodId method, MsgBuf&& payload,
                                const CallOptions& options) const {
  return detail::wait_on_session(handle_, {method, payload.bytes(), &payload, options});
}

absl::StatusOr<ClientStream> Session::open_stream(MethodId method, Bytes payload,
                                                  const CallOptions& options) const {
  if (handle_ == nullptr) return detail::no_session();
  return detail::open_stream(handle_, {method, payload, nullptr, options});
}

absl::StatusOr<RegisteredMemory> Session::allocate_shared(std::size_t size) const {
  if (state() >= SessionState::kClosed) return status();
  if (!detail::is_local(handle_)) {
    throw UsageError("Session::allocate_shared needs the endpoint's thread");
  }
  return detail::allocate_shared(handle_->shared->loop, *handle_->connection, size);
}

void Session::cancel(CallId call) const {
  if (state() < SessionState::kClosed) detail::cancel_call(handle_, call);
}

void Session::close() const {
  if (state() >= SessionState::kClosed) return;
  auto close = [handle = handle_] {
    if (handle->connection == nullptr) return;
    handle->connection->close(Cause::kSessionClosed);
    handle->shared->wake_simulator();
  };
  detail::is_local(handle_) ? close() : handle_->shared->mailbox.post(std::move(close));
}

bool Session::is_peer_draining() const { return handle_ != nullptr && handle_->is_peer_draining(); }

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
  handle_->shared->wake_simulator();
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
