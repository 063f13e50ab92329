// One net_memif connection that survives a crash of its peer.
//
// When its control socket closes, the PMD unmaps the rings at once, even while a thread is polling
// them. So the PMD gets a private socket instead of the peer's. The handshake is relayed between
// the two, and the PMD is stopped only after the endpoints have stopped using the port.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "transports/dpdk/memif/unix_socket.h"
#include "transports/dpdk/port.h"
#include "transports/dpdk/virtual_switch.h"

namespace rpc::dpdk {

/// The `bsize` for frames of `mtu`. It is an odd number of cache lines, so that the first lines of
/// successive buffers fall into different cache sets.
std::uint32_t memif_buffer_bytes(std::uint16_t mtu);

/// The arguments of a client, which chooses the sizes for both ends.
Devargs memif_client(std::uint16_t mtu, std::uint16_t descriptors);

class MemifLink {
 public:
  /// Runs memif's handshake with `peer`, a connected socket. `device` gives the role and the other
  /// arguments of the driver; its name and socket are not used.
  static absl::StatusOr<std::unique_ptr<MemifLink>> establish(Devargs device, int peer,
                                                              rte_mempool* pool,
                                                              const StopSignal& stop);

  MemifLink(const MemifLink&) = delete;
  MemifLink& operator=(const MemifLink&) = delete;
  /// No endpoint may be using the port.
  ~MemifLink();

  /// Describes this connection for `VirtualSwitch::add_link`.
  Link link(std::uint16_t mtu) const {
    return {.port = end_.port->id(),
            .max_datagram_bytes = static_cast<std::uint16_t>(mtu - kIpAndUdpBytes),
            .rings = rings_.get()};
  }

  bool peer_is_librpc() const { return peer_is_librpc_; }

  /// A device, and the private socket that its driver uses.
  struct End {
    std::unique_ptr<Port> port;
    SocketName socket;
  };

 private:
  /// The first region that the handshake passes, and the first ring in each direction.
  struct SharedMemory {
    net::FileDescriptor file;
    MemifRing::Place to_server;
    MemifRing::Place to_client;
  };

  explicit MemifLink(Devargs device) : device_(std::move(device)) {}

  bool is_server() const { return device_.get("role") == "server"; }
  absl::Status open_device();
  absl::Status start_driver(rte_mempool* pool);
  absl::Status relay_handshake(int peer, const StopSignal& stop, SharedMemory& shared);
  absl::Status wait_until_up(const StopSignal& stop);
  void warm_up(const SharedMemory& shared);

  Devargs device_;
  End end_;
  net::FileDescriptor driver_;
  bool peer_is_librpc_ = false;
  std::unique_ptr<MemifRings> rings_;
};

}  // namespace rpc::dpdk
