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
/// the addresses of other devices over the wire. Nothing is cached, so each query costs two
/// non-blocking system calls, however many unknown senders there are.
class LocalRoutes {
 public:
  /// For a socket of the calling thread's network namespace, which is bound to `source` and, unless
  /// that is empty, to `device`.
  explicit LocalRoutes(const SocketAddress& source = {}, const std::string& device = {});

  /// Whether `destination` is on this host. Without netlink, only loopback and the interfaces' IPv4
  /// addresses are recognized.
  bool contains(const SocketAddress& destination);

  /// Returns the address that the socket would send from, without a port or a scope. Returns
  /// nullopt if there is no route, or no netlink.
  std::optional<SocketAddress> source_for(const SocketAddress& destination);

 private:
  /// Only one is open. `ioctl_socket_` is the fallback where a sandbox denies or fakes netlink.
  FileDescriptor netlink_;
  FileDescriptor ioctl_socket_;
  SocketAddress source_;
  /// Zero for any.
  std::uint32_t device_index_;
  /// Whether loopback addresses are local without a query. They follow the default route if the
  /// loopback interface is down, or if the socket is bound to another interface.
  bool reaches_loopback_ = false;
};

}  // namespace rpc::net
