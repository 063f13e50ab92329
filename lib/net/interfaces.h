// The interfaces of the caller's network namespace, which /sys may not show.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/net/socket_address.h"

namespace rpc::net {

struct HostAddress {
  std::string interface;
  SocketAddress address;
  bool has_carrier = false;
};

/// Returns the addresses of the interfaces that are up. If netlink is denied, only the IPv4 ones.
std::vector<HostAddress> host_addresses();

/// Like `host_addresses`, for IPv4 only, without netlink, and in the namespace of `socket`.
std::vector<HostAddress> ipv4_addresses(int socket);

std::optional<std::uint32_t> interface_mtu(const std::string& interface);

/// Returns a name such as "bridge" or "veth", or an empty string if the kernel gives none.
std::string interface_driver(const std::string& interface);

}  // namespace rpc::net
