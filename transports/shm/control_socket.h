// Sets up shared memory between two endpoints. Each listens on an abstract Unix socket named after
// its port. The dialer creates the memory, and passes its descriptor over the socket.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>

#include "lib/base/file_descriptor.h"
#include "transports/shm/shared_file.h"

namespace rpc::shm {

/// What the listener receives from a dialer.
struct Handshake {
  Segment segment;
  /// The port that the dialer claims to listen on, which is not verified.
  std::uint16_t port = 0;
};

/// Nothing here blocks.
class ControlSocket {
 public:
  /// With port 0, a free one is chosen.
  static absl::StatusOr<ControlSocket> listen(std::uint16_t port, bool allow_other_users);

  std::uint16_t port() const { return port_; }
  int fd() const { return listener_.get(); }

  /// Connects to `port`. The descriptor is empty if nothing listens there, or its backlog is full.
  absl::StatusOr<net::FileDescriptor> dial(std::uint16_t port) const;

  /// Accepts a connection. The descriptor is empty if none is waiting.
  absl::StatusOr<net::FileDescriptor> accept() const;

  /// Sends `file` over a dialed connection.
  absl::Status send_handshake(const net::FileDescriptor& socket,
                              const net::FileDescriptor& file) const;

  /// Reads from an accepted connection. Returns nothing if the handshake has not arrived yet.
  static absl::StatusOr<std::optional<Handshake>> read_handshake(const net::FileDescriptor& socket);

 private:
  absl::Status check_user(const net::FileDescriptor& socket) const;

  net::FileDescriptor listener_;
  std::uint16_t port_ = 0;
  bool allow_other_users_ = false;
};

}  // namespace rpc::shm
