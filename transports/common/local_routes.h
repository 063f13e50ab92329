// Tells which destinations the kernel delivers to this host.
#pragma once

#include <cstdint>
#include <string>

#include "lib/base/file_descriptor.h"
#include "transports/common/socket_address.h"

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

  /// False if the kernel cannot be asked.
  bool contains(const SocketAddress& destination);

 private:
  FileDescriptor netlink_;
  SocketAddress source_;
  /// Zero for any.
  std::uint32_t device_index_;
  /// Whether loopback addresses are local without asking. They follow the default route if the
  /// loopback interface is down, or if the socket is bound to another.
  bool reaches_loopback_;
};

}  // namespace rpc::net
