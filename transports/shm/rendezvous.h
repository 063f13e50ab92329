// How two endpoints come to share memory. Each listens on an abstract Unix socket that is named
// after its port and vanishes with it. The dialer makes the memory and sends it over that socket.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>

#include "lib/base/file_descriptor.h"
#include "transports/shm/shared_file.h"

namespace rpc::shm {

/// What a dialer brings.
struct Greeting {
  Segment segment;
  /// Its own port, by its own word.
  std::uint16_t port = 0;
};

/// Nothing here blocks.
class Rendezvous {
 public:
  /// With port 0, a free one is chosen.
  static absl::StatusOr<Rendezvous> listen(std::uint16_t port, bool allow_other_users);

  std::uint16_t port() const { return port_; }
  int fd() const { return listener_.get(); }

  /// A connection to `port`, which is empty if nothing takes one there for now.
  absl::StatusOr<net::FileDescriptor> dial(std::uint16_t port) const;

  /// The next connection, which is empty if none waits.
  absl::StatusOr<net::FileDescriptor> accept() const;

  /// Sends `file` over a dialed connection.
  absl::Status greet(const net::FileDescriptor& socket, const net::FileDescriptor& file) const;

  /// Reads from an accepted connection. Nothing if the greeting has yet to come.
  static absl::StatusOr<std::optional<Greeting>> read_greeting(const net::FileDescriptor& socket);

 private:
  absl::Status check_user(const net::FileDescriptor& socket) const;

  net::FileDescriptor listener_;
  std::uint16_t port_ = 0;
  bool allow_other_users_ = false;
};

}  // namespace rpc::shm
