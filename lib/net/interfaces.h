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

/// Those of the interfaces that are up. Where netlink is denied, only those of IPv4.
std::vector<HostAddress> host_addresses();

/// The same for IPv4 alone, without netlink, in the namespace of `socket`.
std::vector<HostAddress> ipv4_addresses(int socket);

std::optional<std::uint32_t> interface_mtu(const std::string& interface);

/// Such as "bridge" or "veth". Empty if the kernel does not say.
std::string interface_driver(const std::string& interface);

}  // namespace rpc::net
