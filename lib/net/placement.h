// Where a socket's address puts it among the host's interfaces.
#pragma once

#include <cstdint>
#include <string>

#include "lib/net/resolver.h"
#include "lib/net/socket_address.h"

namespace rpc::net {

struct Placement {
  /// What peers connect to: the socket's own address or, for a wildcard, the one of the host's
  /// that the most peers are likely to reach.
  SocketAddress address;
  /// Empty if the socket may use any.
  std::string interface = {};
  /// The smallest MTU among the interfaces that the socket may use.
  std::uint32_t link_mtu = 65535;
};

/// `device` is the interface that the socket is bound to, or empty.
Placement place(const SocketAddress& local, Family family, const std::string& device);

/// The fix for a wrong device or address: what the host does have.
std::string describe_interfaces();

}  // namespace rpc::net
