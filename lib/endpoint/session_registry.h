// Ties the application's Session handles to the protocol's connections.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lib/call/engine.h"
#include "lib/endpoint/call_target.h"
#include "librpc/session.h"

namespace rpc::detail {

/// What the copies of one Session share.
class SessionHandle final : public CallTarget {
 public:
  SessionHandle(std::shared_ptr<LoopHandle> loop, std::string peer_address)
      : CallTarget(std::move(loop)), peer(std::move(peer_address)) {}
  ~SessionHandle() override;

  std::string_view name() const override { return peer; }
  bool is_intercepted() const override {
    return watcher_ == nullptr && !shared->interceptors.empty();
  }
  absl::Status refusal() const override;
  absl::StatusOr<StartedCall> start(const NewCall& call, CallId alias) override;
  void cancel(CallId call) override;

  absl::Status status() const;
  SessionState state() const { return state_; }
  bool is_peer_draining() const { return is_peer_draining_; }
  void set_state(SessionState state, absl::Status status);
  PeerIdentity peer_identity() const;
  /// Copies the connection's state, status and peer identity into this handle, where any thread can
  /// read them.
  void follow(const Connection& followed);

  /// Marks the session as belonging to a Channel, which runs the interceptors itself. `watcher` is
  /// called synchronously on each change of state, and when the peer starts to drain. It must not
  /// run application code. Endpoint's thread only.
  void join_channel(absl::AnyInvocable<void()> watcher);

  /// Endpoint's thread only. Null once the session has ended.
  Connection* connection = nullptr;
  /// The target of the fast path. Endpoint's thread only. Null once the session refuses new calls,
  /// and always null if calls are intercepted.
  Caller* caller = nullptr;
  const std::string peer;
  /// The final statistics. They are set before `state()` reports that the session has ended.
  std::unique_ptr<SessionStats> last_stats;
  /// The id of the session's Link.
  std::uint32_t id = 0;

 private:
  friend class SessionRegistry;

  void update_caller();
  void notify_watcher() const {
    if (watcher_ != nullptr) (*watcher_)();
  }

  std::atomic<SessionState> state_ = SessionState::kConnecting;
  std::atomic<bool> is_peer_draining_ = false;
  bool closes_when_dropped_ = false;
  absl::Status status_;
  std::shared_ptr<const PeerIdentity> peer_identity_;
  std::unique_ptr<absl::AnyInvocable<void()>> watcher_;
};

Session to_session(std::shared_ptr<SessionHandle> handle);

/// The application owns the handle of a session that it initiated. The handle of an accepted
/// session is created on first use, since most servers never need it.
class SessionRegistry final : public SessionObserver {
 public:
  using Listener = absl::AnyInvocable<void(const SessionEvent&)>;

  SessionRegistry(const std::shared_ptr<LoopHandle>& loop, Engine& engine)
      : loop_(loop), engine_(engine) {}

  Session add_initiated(Connection& connection, std::string_view address);
  /// Returns a handle that has already failed, for a `connect` that could not start.
  Session add_failed(std::string_view address, const absl::Status& status);

  std::shared_ptr<SessionHandle> handle_of(Connection& connection);

  /// Closes the session with this id, if the application initiated it and has dropped all of its
  /// handles.
  void close_if_dropped(std::uint32_t id);

  void set_listener(Listener listener);

  void on_state_change(Connection& connection) override;
  void on_peer_draining(Connection& connection) override;
  std::string peer_name(const Connection& connection) const override;

 private:
  struct Entry {
    std::weak_ptr<SessionHandle> handle;
    std::shared_ptr<SessionHandle> owned;
  };

  Entry& entry_of(const Connection& connection);
  std::shared_ptr<SessionHandle> make_handle(Connection& connection, std::string peer);
  void report(const SessionEvent& event);

  const std::shared_ptr<LoopHandle>& loop_;
  Engine& engine_;
  std::vector<Entry> entries_;
  /// Shared, so that a listener may replace itself.
  std::shared_ptr<Listener> listener_;
};

}  // namespace rpc::detail
