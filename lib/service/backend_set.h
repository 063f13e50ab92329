// The backends of a channel, which are created for each address and kept connected.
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
  /// A session may keep either function after the set has been destroyed.
  struct Hooks {
    /// Called when a session changes state or its peer starts to drain. It must not run application
    /// code.
    std::function<void()> on_change;
    /// Called when a fast-path call fails. The backend is null if it has been removed.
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

  /// Replaces the list of servers. Calls in progress on a removed server are allowed to finish.
  void set_addresses(const std::vector<ServerAddress>& addresses);

  /// Replaces the sessions that were lost. Returns when it should next run, if nothing happens.
  Time maintain(Time now, bool is_urgent);

  /// Closes every session. The set must not be used afterwards.
  void close();

  bool empty() const { return balancer_.backends().empty(); }
  bool has_server_down() const;
  /// Whether every backend is misconfigured, so that waiting for one is pointless.
  bool is_misconfigured() const;
  /// Returns the error of the first backend that is not ready, or OK if all are ready.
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
  /// Sessions that get no new calls. They stay open while they have calls, since their servers may
  /// need to call back.
  std::vector<SharedSession> retired_;
};

}  // namespace rpc::detail
