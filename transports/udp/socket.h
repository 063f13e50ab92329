// Opens and configures the kernel's socket.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "lib/net/datagram_socket.h"
#include "librpc/settings.h"

namespace rpc::udp {

/// A bound, non-blocking socket, and what the kernel granted it.
struct Socket : net::DatagramSocket {
  std::string device = {};
  bool has_gso = false;
  bool has_gro = false;
  bool has_ecn = false;
  /// Whether ECN is on only by default, so that marks need not be read until they are wanted.
  bool may_skip_marks = false;
  bool has_timestamps = false;
  /// As the kernel reports them: twice the granted size, the other half being for its bookkeeping.
  int receive_buffer_bytes = 0;
  int send_buffer_bytes = 0;
};

/// With no host in `address`, it listens on every address of both families.
absl::StatusOr<Socket> open_socket(std::string_view address, Settings& settings);

/// Sets whether each datagram comes with its ECN bits.
absl::Status set_reads_marks(const Socket& socket, bool reads);

/// How many times the kernel has dropped what arrived for `socket`. It wraps around.
std::uint32_t kernel_drops(const Socket& socket);

}  // namespace rpc::udp
