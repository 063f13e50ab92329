// A channel's backends: it makes one for each address, and keeps them connected.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <vector>

#include "lib/service/balancer.h"
#include "lib/service/target_list.h"

namespace rpc::detail {

class BackendSet {
 public:
  /// Either may be kept by a session after the set has gone.
  struct Hooks {
    /// As the watcher of `SessionHandle::join_channel`.
    std::function<void()> on_change;
    /// For a call whose request the session retained. The backend is null if it has been removed.
    std::function<void(Backend*, FailedCall&)> on_failure;
  };

  BackendSet(EventLoop& loop, const ChannelOptions& options, Random& random, Hooks hooks)
      : loop_(loop),
        session_options_(options.session),
        sessions_per_server_(options.sessions_per_server),
        random_(random),
        hooks_(std::move(hooks)),
        balancer_(options.balancing, random) {}

  Balancer& balancer() { return balancer_; }

  /// The calls under way at a server that is left out are finished.
  void set_addresses(const std::vector<ServerAddress>& addresses);

  /// Replaces the sessions that were lost. Returns when it should next run, if nothing happens.
  Time maintain(Time now, bool is_urgent);

  /// Closes every session. Nothing else may follow.
  void close();

  bool empty() const { return balancer_.backends().empty(); }
  bool has_server_down() const;
  /// Whether there is no point in waiting for any of them.
  bool is_misconfigured() const;
  /// Why the first that is not ready is not. OK if all are.
  absl::Status first_error() const;
  std::vector<ServerStatus> statuses() const;

  /// Calls `visit(SessionHandle&)` for each session that may have calls.
  template <typename Visit>
  void for_each_session(Visit visit) const {
    for (const SharedSession& session : retired_) visit(*session);
    for (const std::shared_ptr<Backend>& backend : balancer_.backends()) {
      if (backend->session() != nullptr) visit(*backend->session());
    }
  }

 private:
  std::shared_ptr<Backend> make_backend(const ServerAddress& server) const;

  EventLoop& loop_;
  const SessionOptions session_options_;
  const std::size_t sessions_per_server_;
  Random& random_;
  const Hooks hooks_;
  Balancer balancer_;
  /// Those that get no new calls. Closing one too soon would stop its server from calling back.
  std::vector<SharedSession> retired_;
};

}  // namespace rpc::detail
