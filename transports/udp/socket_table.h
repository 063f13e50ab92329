// Tells whether a UDP port of this host is open.
#pragma once

#include <cstdint>

#include "lib/base/file_descriptor.h"
#include "lib/net/socket_address.h"
#include "librpc/transport.h"
#include "transports/udp/socket.h"

namespace rpc::udp {

/// Asks the kernel which socket would get a datagram, through sock_diag as `ss` does. An ICMP error
/// would say the same, but it can be forged, filtered or late, and enabling ICMP errors makes sends
/// to other peers fail.
class SocketTable {
 public:
  /// For datagrams from `socket`, which is bound in the calling thread's network namespace.
  explicit SocketTable(const Socket& socket);

  /// `peer` is an address of this host. It takes two system calls that never block.
  Presence find(const net::SocketAddress& peer) const;

 private:
  net::FileDescriptor netlink_;
  /// Zero matches any interface.
  std::uint32_t device_index_;
};

}  // namespace rpc::udp
