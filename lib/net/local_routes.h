// Tells which destinations the kernel delivers to this host.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lib/base/file_descriptor.h"
#include "lib/net/socket_address.h"

namespace rpc::net {

/// Asks the kernel how it would route a socket's datagram, as `ip route get` does. A list of the
/// host's addresses would not do: it goes stale, and a socket that is bound to a device sends to
/// the addresses of other devices over the wire. Nothing is remembered, so each question costs two
/// system calls that never block, however many strangers there are.
class LocalRoutes {
 public:
  /// For a socket of the calling thread's network namespace, which is bound to `source` and, unless
  /// that is empty, to `device`.
  explicit LocalRoutes(const SocketAddress& source = {}, const std::string& device = {});

  /// Where routes cannot be asked about, it knows only loopback and the IPv4 addresses of the
  /// interfaces.
  bool contains(const SocketAddress& destination);

  /// The address that the socket would send from, without a port or a scope. Nothing if there is
  /// no route, or no way to ask.
  std::optional<SocketAddress> source_for(const SocketAddress& destination);

 private:
  /// One of these is open: the second where a sandbox denies netlink, or only imitates it.
  FileDescriptor netlink_;
  FileDescriptor ioctl_socket_;
  SocketAddress source_;
  /// Zero for any.
  std::uint32_t device_index_;
  /// Whether loopback addresses are local without asking. They follow the default route if the
  /// loopback interface is down, or if the socket is bound to another.
  bool reaches_loopback_ = false;
};

}  // namespace rpc::net
