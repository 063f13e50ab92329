// Joins endpoints behind one address.
#include <algorithm>
#include <memory>
#include <vector>

#include "lib/base/text.h"
#include "lib/endpoint/event_loop.h"
#include "lib/net/host_port.h"
#include "lib/packet/session_distributor.h"
#include "librpc/endpoint.h"

namespace rpc {
namespace detail {
namespace {

Acceptor& acceptor_of(EventLoop& loop) { return loop.engine().multiplexer().acceptor(); }

/// Returns the port of `member`. Fails unless it has the same transport and host as `first`.
absl::StatusOr<std::uint16_t> member_port(const TransportInfo& first, const TransportInfo& member) {
  const absl::StatusOr<net::HostPort> own = net::parse_peer_address(member.address);
  if (!own.ok()) return own.status();
  if (member.name == first.name &&
      first.address.starts_with(member.address.substr(0, member.address.rfind(':') + 1))) {
    return own->port;
  }
  return absl::InvalidArgumentError(
      concat(first.name, "://", first.address, " cannot share its sessions with ", member.name,
             "://", member.address, ": they must differ only in their ports"));
}

}  // namespace
}  // namespace detail

absl::Status Endpoint::share_sessions(std::span<Endpoint* const> endpoints) {
  std::vector<detail::SessionDistributor::Member> members;
  for (const Endpoint* endpoint : endpoints) {
    if (endpoint == nullptr || endpoint->loop_ == nullptr) {
      throw UsageError("share_sessions was given an Endpoint that is null or has been moved from");
    }
    detail::EventLoop& loop = *endpoint->loop_;
    loop.check_thread();
    if (detail::acceptor_of(loop).is_in_group() || std::ranges::count(endpoints, endpoint) != 1) {
      throw UsageError("an Endpoint can be given to share_sessions only once");
    }
    const absl::StatusOr<std::uint16_t> port = detail::member_port(
        endpoints.front()->loop_->setup().transport->info(), loop.setup().transport->info());
    if (!port.ok()) return port.status();
    members.push_back({*port, loop.engine().multiplexer().context().accept_stats});
  }
  if (endpoints.empty()) return absl::OkStatus();
  const std::uint64_t group = detail::acceptor_of(*endpoints.front()->loop_).lead(members);
  for (const Endpoint* endpoint : endpoints) detail::acceptor_of(*endpoint->loop_).join(group);
  return absl::OkStatus();
}

}  // namespace rpc
