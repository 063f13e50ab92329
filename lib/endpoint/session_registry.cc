#include "lib/endpoint/session_registry.h"

#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/event_loop.h"
#include "lib/memory/access.h"

namespace rpc {

std::string_view to_string(SessionState state) {
  switch (state) {
    case SessionState::kConnecting:
      return "connecting";
    case SessionState::kConnected:
      return "connected";
    case SessionState::kClosing:
      return "closing";
    case SessionState::kClosed:
      return "closed";
    case SessionState::kFailed:
      return "failed";
  }
  return "unknown";
}

}  // namespace rpc

namespace rpc::detail {
namespace {

bool has_ended(SessionState state) {
  return state == SessionState::kClosed || state == SessionState::kFailed;
}

}  // namespace

SessionHandle::~SessionHandle() {
  if (!closes_when_dropped_ || state_ >= SessionState::kClosed) return;
  auto close = [loop = &shared->loop, id = id] {
    loop->sessions().close_if_dropped(id);
    loop->handle().wake_simulator();
  };
  const OwnerThread::Hold hold(shared->owner);
  hold ? close() : shared->mailbox.post(close);
}

absl::Status SessionHandle::refusal() const {
  return state() >= SessionState::kClosing ? status() : absl::OkStatus();
}

absl::StatusOr<StartedCall> SessionHandle::start(const NewCall& call, CallId alias) {
  CallContext& context = shared->loop.context();
  if (state() >= SessionState::kClosing) {
    ++context.counters.calls_refused;
    return status();
  }
  const std::size_t size = call.payload.size();
  const StartedCall started = connection->caller().start_with_checks(
      call.method.id, call.payload, call.buffer, call.options, call.stream);
  if (started.on_done != nullptr) {
    // A short request was copied into its packet, so its buffer is still here and must be released.
    if (call.buffer != nullptr) *call.buffer = {};
    if (alias != CallId()) connection->caller().rename(started.id, alias);
    return started;
  }
  ++context.counters.calls_refused;
  absl::Status too_large = check_size("request", request_sizes(call.payload, call.options),
                                      connection->max_message_bytes());
  if (!too_large.ok()) return too_large;
  return context.calls.is_full() ? too_many_calls(context.calls.limit())
                                 : pool_exhausted(size, context.pool.limit_bytes());
}

void SessionHandle::cancel(CallId call) {
  if (connection != nullptr) connection->caller().cancel(call);
}

void SessionHandle::join_channel(absl::AnyInvocable<void()> watcher) {
  watcher_ = std::make_unique<absl::AnyInvocable<void()>>(std::move(watcher));
  update_caller();
}

void SessionHandle::update_caller() {
  const bool is_direct = connection != nullptr && connection->status().ok() && !is_intercepted();
  caller = is_direct ? &connection->caller() : nullptr;
}

absl::Status SessionHandle::status() const {
  const std::lock_guard lock(shared->status_mutex);
  return status_;
}

void SessionHandle::set_state(SessionState state, absl::Status status) {
  const std::lock_guard lock(shared->status_mutex);
  status_ = std::move(status);
  state_ = state;
}

PeerIdentity SessionHandle::peer_identity() const {
  const std::lock_guard lock(shared->status_mutex);
  return peer_identity_ != nullptr ? *peer_identity_ : PeerIdentity();
}

void SessionHandle::follow(const Connection& followed) {
  if (const LinkKeys* const keys = followed.link().keys()) {
    const std::lock_guard lock(shared->status_mutex);
    peer_identity_ = keys->peer_identity;
  }
  set_state(followed.state(), followed.status());
}

Session to_session(std::shared_ptr<SessionHandle> handle) {
  Session session;
  if (handle->id >= Engine::kCachedSessions && handle->shared->owner.is_current()) {
    Access::cold_state(session) = handle->connection;
  }
  Access::handle(session) = std::move(handle);
  return session;
}

SessionRegistry::Entry& SessionRegistry::entry_of(const Connection& connection) {
  if (connection.link().id() >= entries_.size())
    entries_.resize(connection.link().id() + std::size_t{1});
  return entries_[connection.link().id()];
}

std::shared_ptr<SessionHandle> SessionRegistry::make_handle(Connection& connection,
                                                            std::string peer) {
  auto handle = std::make_shared<SessionHandle>(loop_, std::move(peer));
  handle->connection = &connection;
  handle->update_caller();
  handle->id = connection.link().id();
  handle->follow(connection);
  return handle;
}

Session SessionRegistry::add_initiated(Connection& connection, std::string_view address) {
  auto handle = make_handle(connection, std::string(address));
  handle->closes_when_dropped_ = true;
  entry_of(connection).handle = handle;
  return to_session(std::move(handle));
}

Session SessionRegistry::add_failed(std::string_view address, const absl::Status& status) {
  auto handle = std::make_shared<SessionHandle>(loop_, std::string(address));
  handle->set_state(SessionState::kFailed, status);
  ++engine_.context().counters.sessions_failed;
  SessionEvent event{SessionEvent::Kind::kFailed, to_session(std::move(handle)), false, status};
  // No event is reported during shutdown, since a listener that reconnects would keep it from ever
  // finishing.
  if (listener_ != nullptr && cause_of(status) != Cause::kShuttingDown) {
    engine_.context().upcalls.defer([this, event] { report(event); });
  }
  return event.session;
}

std::shared_ptr<SessionHandle> SessionRegistry::handle_of(Connection& connection) {
  Entry& entry = entry_of(connection);
  if (std::shared_ptr<SessionHandle> handle = entry.handle.lock()) return handle;
  auto handle = make_handle(connection, connection.peer_name());
  entry = {handle, handle};
  return handle;
}

void SessionRegistry::close_if_dropped(std::uint32_t id) {
  Connection* connection = engine_.find(id);
  if (connection == nullptr || !connection->link().is_initiator()) return;
  const Entry& entry = entry_of(*connection);
  if (entry.handle.expired() || entry.owned != nullptr) connection->close(Cause::kSessionClosed);
}

void SessionRegistry::set_listener(Listener listener) {
  listener_ = listener ? std::make_shared<Listener>(std::move(listener)) : nullptr;
}

void SessionRegistry::on_state_change(Connection& connection) {
  const SessionState state = connection.state();
  const bool must_report = listener_ != nullptr && state != SessionState::kClosing;
  std::shared_ptr<SessionHandle> handle;
  if (must_report) {
    handle = handle_of(connection);
  } else if (connection.link().id() < entries_.size()) {
    handle = entries_[connection.link().id()].handle.lock();
  }
  if (has_ended(state) && connection.link().id() < entries_.size())
    entries_[connection.link().id()] = {};
  if (handle != nullptr && has_ended(state)) {
    handle->connection = nullptr;
    handle->last_stats = std::make_unique<SessionStats>(connection.stats());
  }
  if (handle != nullptr) {
    handle->update_caller();
    // Publish the state last, because another thread that sees the session end may then read
    // `last_stats`.
    handle->follow(connection);
    handle->notify_watcher();
  }
  if (!must_report) return;

  SessionEvent event{SessionEvent::Kind::kConnected, to_session(std::move(handle)),
                     !connection.link().is_initiator(), connection.status()};
  Upcalls& upcalls = engine_.context().upcalls;
  // The connect event runs immediately, so that it precedes the session's first request. The final
  // event is deferred, so that it follows the callbacks of the failed calls.
  if (!has_ended(state)) return upcalls.run([&] { report(event); });
  event.kind =
      state == SessionState::kClosed ? SessionEvent::Kind::kClosed : SessionEvent::Kind::kFailed;
  upcalls.defer([this, event = std::move(event)] { report(event); });
}

void SessionRegistry::on_peer_draining(Connection& connection) {
  const std::shared_ptr<SessionHandle> handle = entry_of(connection).handle.lock();
  if (handle != nullptr && !handle->is_peer_draining_.exchange(true)) handle->notify_watcher();
}

void SessionRegistry::report(const SessionEvent& event) {
  if (const std::shared_ptr<Listener> listener = listener_) (*listener)(event);
}

std::string SessionRegistry::peer_name(const Connection& connection) const {
  const std::uint32_t id = connection.link().id();
  const auto handle = id < entries_.size() ? entries_[id].handle.lock() : nullptr;
  return handle != nullptr
             ? handle->peer
             : connection.link().context().transport.describe(connection.link().route());
}

}  // namespace rpc::detail
