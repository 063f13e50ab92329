// A channel's connection to one server: the current session, and reconnection when it is lost.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "lib/endpoint/event_loop.h"
#include "lib/service/back_off.h"
#include "lib/service/head_start.h"
#include "lib/service/latency_estimate.h"
#include "lib/service/stable_hash.h"

namespace rpc::detail {

using SharedSession = std::shared_ptr<SessionHandle>;

/// A server's numeric address, and the name that its certificate must have.
struct ServerAddress {
  bool operator==(const ServerAddress&) const = default;

  std::string address;
  std::string server_name;
};

inline std::uint32_t pending_calls(const SessionHandle& session) {
  return session.connection != nullptr ? session.connection->caller().pending_calls() : 0;
}

class Backend : public std::enable_shared_from_this<Backend> {
 public:
  explicit Backend(ServerAddress server)
      : server_(std::move(server)), hash_(stable_hash(server_.address)) {}

  const ServerAddress& server() const { return server_; }
  /// A hash of the server's address, so all the backends of one server have the same value.
  std::uint64_t hash() const { return hash_; }
  /// Null while the backend waits to reconnect.
  const SharedSession& session() const { return session_; }

  bool is_ready() const {
    return session_ != nullptr && session_->state() == SessionState::kConnected &&
           !session_->is_peer_draining();
  }
  /// Whether the backend's first connection attempt is recent and still in progress, so that a call
  /// that maps to this server should wait for it.
  bool is_awaited() const { return !is_ready() && !head_start_.is_over(); }
  void stop_awaiting() { head_start_.end(); }
  /// Whether the backend is down for a reason that reconnecting will not fix, such as wrong
  /// credentials.
  bool is_misconfigured() const;
  /// Returns OK if the backend is ready, and otherwise the reason why it is not.
  absl::Status status() const;

  /// If the session no longer takes calls, removes and returns it, and starts the back-off.
  /// Otherwise returns null.
  SharedSession take_lost_session(Time now, Random& random);

  /// Returns when to reconnect. `is_urgent` means that calls are waiting for a server, which
  /// shortens the back-off.
  Time reconnect_at(bool is_urgent) const;
  /// Starts a new session. `watcher` is called on each change of its state, and must not run
  /// application code.
  void connect(EventLoop& loop, SessionOptions options, absl::AnyInvocable<void()> watcher);

  /// Returns when to call this again, if no event occurs before then.
  Time check(Time now, bool is_urgent);

  LatencyEstimate latency;
  /// Receives the failed calls that took the channel's fast path on this backend's sessions.
  std::shared_ptr<FailureHandler> on_failure;

 private:
  const ServerAddress server_;
  const std::uint64_t hash_;
  SharedSession session_;
  absl::Status last_error_;
  Time dialed_at_;
  HeadStart head_start_;
  Time lost_at_;
  Duration pause_{};
  BackOff back_off_{std::chrono::milliseconds(10), std::chrono::seconds(1)};
};

}  // namespace rpc::detail
