// Finds the address to advertise for a socket, its interface and its MTU.
#pragma once

#include <cstdint>
#include <string>

#include "lib/net/resolver.h"
#include "lib/net/socket_address.h"

namespace rpc::net {

struct Placement {
  /// The address that peers connect to: the socket's own or, for a wildcard, the host's most widely
  /// reachable one.
  SocketAddress address;
  /// Empty if the socket may use any interface.
  std::string interface = {};
  /// The smallest MTU among the interfaces that the socket may use.
  std::uint32_t link_mtu = 65535;
};

/// `device` is the interface that the socket is bound to, or empty.
Placement place(const SocketAddress& local, Family family, const std::string& device);

/// Lists the host's addresses and interfaces, for an error about a wrong device or address.
std::string describe_interfaces();

}  // namespace rpc::net
