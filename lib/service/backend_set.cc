#include "lib/service/backend_set.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <utility>

namespace rpc::detail {

void BackendSet::set_addresses(const std::vector<ServerAddress>& addresses) {
  std::multimap<std::string, std::shared_ptr<Backend>> old;
  for (const auto& backend : balancer_.backends()) old.emplace(backend->server().address, backend);
  std::vector<std::shared_ptr<Backend>> backends;
  for (const ServerAddress& server : addresses) {
    for (std::size_t count = 0; count < sessions_per_server_; ++count) {
      const auto kept = old.find(server.address);
      const bool is_same = kept != old.end() && kept->second->server() == server;
      backends.push_back(is_same ? old.extract(kept).mapped() : make_backend(server));
    }
  }
  for (const auto& [address, removed] : old) {
    if (removed->session() != nullptr) retired_.push_back(removed->session());
  }
  balancer_.set_backends(std::move(backends));
}

std::shared_ptr<Backend> BackendSet::make_backend(const ServerAddress& server) const {
  auto backend = std::make_shared<Backend>(server);
  backend->on_failure = std::make_shared<FailureHandler>(
      [on_failure = hooks_.on_failure, weak = std::weak_ptr(backend)](FailedCall& call) {
        on_failure(weak.lock().get(), call);
      });
  return backend;
}

Time BackendSet::maintain(Time now, bool is_urgent) {
  const bool may_connect = !loop_.engine().is_shutting_down();
  Time next_check = kNever;
  for (const std::shared_ptr<Backend>& backend : balancer_.backends()) {
    if (SharedSession lost = backend->take_lost_session(now, random_))
      retired_.push_back(std::move(lost));
    if (!may_connect) {
      backend->stop_awaiting();
      continue;
    }
    if (backend->reconnect_at(is_urgent) <= now)
      backend->connect(loop_, session_options_, hooks_.on_change);
    next_check = std::min(next_check, backend->check(now, is_urgent));
  }
  // A draining server closes its sessions itself. Any other session is closed explicitly, since the
  // endpoint's listener may have kept a handle that would keep it open.
  std::erase_if(retired_, [](const SharedSession& session) {
    if (!session->is_peer_draining() && pending_calls(*session) == 0) to_session(session).close();
    return session->state() >= SessionState::kClosed;
  });
  constexpr Duration kRetiredCheck = std::chrono::milliseconds(100);
  return retired_.empty() ? next_check : std::min(next_check, now + kRetiredCheck);
}

void BackendSet::close() {
  set_addresses({});
  for (const SharedSession& session : std::exchange(retired_, {})) to_session(session).close();
}

bool BackendSet::has_server_down() const {
  return !std::ranges::all_of(balancer_.backends(), &Backend::is_ready);
}

bool BackendSet::is_misconfigured() const {
  return std::ranges::all_of(balancer_.backends(), &Backend::is_misconfigured);
}

absl::Status BackendSet::first_error() const {
  const auto down = std::ranges::find_if_not(balancer_.backends(), &Backend::is_ready);
  return down != balancer_.backends().end() ? (*down)->status() : absl::OkStatus();
}

std::vector<ServerStatus> BackendSet::statuses() const {
  std::vector<ServerStatus> all;
  for (const std::shared_ptr<Backend>& backend : balancer_.backends()) {
    all.push_back({backend->server().address, backend->status(),
                   backend->session() != nullptr ? pending_calls(*backend->session()) : 0});
  }
  return all;
}

}  // namespace rpc::detail
