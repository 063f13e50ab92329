// Unix sockets that carry whole messages and descriptors, as memif's control channel does.
#pragma once

#include <absl/status/statusor.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <initializer_list>
#include <optional>
#include <string>

#include "lib/base/file_descriptor.h"
#include "librpc/types.h"

namespace rpc::dpdk {

struct SocketName {
  std::string path;
  /// An abstract name has no file, and is free again as soon as its socket is closed.
  bool is_abstract = true;
};

/// A name that is taken gives `AlreadyExists`.
absl::StatusOr<net::FileDescriptor> listen_on(const SocketName& name);

/// Neither function blocks. The descriptor is empty if there is no listener or no connection.
net::FileDescriptor connect_to(const SocketName& name);
net::FileDescriptor accept_from(int listener);

/// Returns the credentials of the socket's peer, with ids of -1 if they are unknown.
ucred peer_of(int socket);

struct SocketMessage {
  Bytes bytes() const { return {data.data(), size}; }

  /// The size of a memif control message.
  std::array<std::byte, 128> data{};
  std::size_t size = 0;
  net::FileDescriptor descriptor;
};

bool send_message(int socket, Bytes bytes, int descriptor = -1);
/// Nothing if none is waiting, as after the other end has closed.
std::optional<SocketMessage> receive_message(int socket);

/// Interrupts the waits of background threads, so that they can be joined.
class StopSignal {
 public:
  static constexpr std::chrono::milliseconds kForever{-1};

  StopSignal();

  void raise() const;
  bool is_raised() const;

  /// Returns the first of `descriptors` that is readable or closed, or nothing on timeout or stop.
  std::optional<int> wait_for(std::initializer_list<int> descriptors,
                              std::chrono::milliseconds limit) const;

 private:
  net::FileDescriptor event_;
};

}  // namespace rpc::dpdk
