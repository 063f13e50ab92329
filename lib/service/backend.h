// One of a channel's sessions with a server, and the ones that replace it.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "lib/endpoint/event_loop.h"
#include "lib/service/back_off.h"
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
  /// The backends of one server have the same.
  std::uint64_t hash() const { return hash_; }
  /// Null between one session and the next.
  const SharedSession& session() const { return session_; }

  bool is_ready() const {
    return session_ != nullptr && session_->state() == SessionState::kConnected &&
           !session_->is_peer_draining();
  }
  /// Whether it is new and still connecting, so that a call that belongs here should wait for it.
  bool is_awaited(Time now) const { return !is_ready() && now < awaited_until_; }
  /// Whether it is down, for a reason that only a person can put right.
  bool is_misconfigured() const;
  /// OK if it is ready.
  absl::Status status() const;

  /// Gives up a session that takes no more calls, and returns it. Null if there is none such.
  SharedSession take_lost_session(Time now, Random& random);

  /// While calls wait for a server, it tries again sooner.
  Time reconnect_at(bool is_urgent) const;
  /// `watcher` is as for `SessionHandle::join_channel`.
  void connect(EventLoop& loop, SessionOptions options, absl::AnyInvocable<void()> watcher);

  /// When its state next changes with time alone.
  Time next_check(Time now, bool is_urgent) const;

  LatencyEstimate latency;
  /// For the calls whose requests its sessions retain.
  std::shared_ptr<FailureHandler> on_failure;

 private:
  const ServerAddress server_;
  const std::uint64_t hash_;
  SharedSession session_;
  absl::Status last_error_;
  Time dialed_at_;
  Time awaited_until_ = kNever;
  Time lost_at_;
  Duration pause_{};
  BackOff back_off_{std::chrono::milliseconds(10), std::chrono::seconds(1)};
};

}  // namespace rpc::detail
