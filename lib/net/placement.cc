#include "lib/net/placement.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <vector>

#include "lib/base/text.h"
#include "lib/net/interfaces.h"
#include "lib/net/local_routes.h"

namespace rpc::net {
namespace {

// Finds the source addresses of the default routes, by looking up the routes to reserved addresses
// (RFC 7600 and RFC 3849). No packet is sent.
std::vector<SocketAddress> default_sources() {
  LocalRoutes routes;
  std::vector<SocketAddress> sources;
  for (const char* nobody : {"192.0.0.8", "2001:db8:ffff:ffff::1"}) {
    const auto destination = SocketAddress::from_numeric(nobody, 0);
    const auto source = destination ? routes.source_for(*destination) : std::nullopt;
    if (source) sources.push_back(*source);
  }
  return sources;
}

// Matches the names that Docker, Podman, Kubernetes, libvirt and LXC give their networks.
bool is_for_guests(std::string_view interface) {
  constexpr std::array kPrefixes = {"docker",  "br-",   "podman", "cni", "flannel",
                                    "cilium_", "kube-", "virbr",  "lxc", "lxd"};
  return std::ranges::any_of(kPrefixes, [&](const char* p) { return interface.starts_with(p); });
}

// How widely an address is likely to be reachable, the widest first.
enum class Reachability : std::uint8_t {
  kNetwork,
  kVirtualNetwork,
  kLink,
  kGuests,
  kHost,
  kNeedsScope
};

Reachability reachability_of(const HostAddress& host, bool has_default_route) {
  // A scope names an interface of this host, so a peer cannot use the address as it is.
  if (host.address.scope_id != 0) return Reachability::kNeedsScope;
  if (host.address.is_loopback()) return Reachability::kHost;
  if (host.address.is_ipv4() && ntohl(host.address.ipv4().s_addr) >> 16 == (169 << 8 | 254)) {
    return Reachability::kLink;
  }
  if (has_default_route) return Reachability::kNetwork;
  if (is_for_guests(host.interface)) return Reachability::kGuests;
  const std::string driver = interface_driver(host.interface);
  const bool is_virtual = host.interface == "lo" || driver == "bridge" || driver == "dummy";
  return is_virtual ? Reachability::kVirtualNetwork : Reachability::kNetwork;
}

const HostAddress& most_reachable(std::span<const HostAddress> hosts) {
  if (hosts.size() == 1) return hosts.front();
  const std::vector<SocketAddress> sources = default_sources();
  const auto is_source = [&](const HostAddress& host) {
    return std::ranges::find(sources, host.address.ip, &SocketAddress::ip) != sources.end();
  };
  std::vector<std::string> routed;
  for (const HostAddress& host : hosts) {
    if (is_source(host)) routed.push_back(host.interface);
  }
  return *std::ranges::min_element(hosts, {}, [&](const HostAddress& host) {
    const bool is_routed = std::ranges::count(routed, host.interface) != 0;
    return std::tuple(!host.has_carrier, reachability_of(host, is_routed), !host.address.is_ipv4(),
                      !is_source(host), !is_routed);
  });
}

}  // namespace

Placement place(const SocketAddress& local, Family family, const std::string& device) {
  std::vector<HostAddress> usable = host_addresses();
  std::erase_if(usable, [&](const HostAddress& host) {
    if (!device.empty() && host.interface != device) return true;
    if (local.is_wildcard()) return family == Family::kIpv4 && !host.address.is_ipv4();
    return host.address.ip != local.ip && !(local.is_loopback() && host.address.is_loopback());
  });

  Placement placement{.address = local, .interface = device};
  if (usable.empty()) return placement;
  const HostAddress& best = local.is_loopback() ? usable.front() : most_reachable(usable);
  if (local.is_wildcard()) {
    placement.address = best.address;
    placement.address.port = local.port;
  } else {
    placement.interface = best.interface;
  }
  for (const HostAddress& host : usable) {
    if (!host.has_carrier && best.has_carrier) continue;
    if (const auto mtu = interface_mtu(host.interface)) {
      placement.link_mtu = std::min(placement.link_mtu, *mtu);
    }
  }
  return placement;
}

std::string describe_interfaces() {
  std::vector<std::string> entries;
  for (const HostAddress& host : host_addresses()) {
    entries.push_back(detail::concat(host.address.host(), " on ", host.interface));
  }
  if (entries.empty()) return "no interface of this host is up and has an address";
  return "this host has " + absl::StrJoin(entries, ", ");
}

}  // namespace rpc::net
