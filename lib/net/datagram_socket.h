// A kernel UDP socket.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "lib/base/file_descriptor.h"
#include "lib/net/resolver.h"
#include "lib/net/socket_address.h"

namespace rpc::net {

/// The socket is non-blocking.
struct DatagramSocket {
  /// Chooses the family and the local address, but does not bind yet. With no host in `address`,
  /// it will listen on every address of both families.
  static absl::StatusOr<DatagramSocket> create(std::string_view address);

  /// An error begins with the name of the `transport`.
  absl::Status bind(std::string_view transport);

  FileDescriptor fd = {};
  /// After `bind`, this has the port that the kernel chose.
  SocketAddress local = {};
  /// The address family of the peers that the socket can reach.
  Family family = Family::kAny;
};

}  // namespace rpc::net
