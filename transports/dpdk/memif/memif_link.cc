#include "transports/dpdk/memif/memif_link.h"

#include <linux/mman.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <map>
#include <random>

#include "lib/base/bytes.h"
#include "lib/base/text.h"
#include "transports/dpdk/eal.h"
#include "transports/dpdk/memif/mappings.h"

namespace rpc::dpdk {
namespace {

using namespace std::chrono_literals;

// From the memif protocol, whose header DPDK does not install.
constexpr std::uint16_t kAddRegionMessage = 4;
constexpr std::uint16_t kAddRingMessage = 5;
constexpr std::uint16_t kConnectMessage = 6;
constexpr std::uint16_t kConnectedMessage = 7;
constexpr std::uint16_t kDisconnectMessage = 8;
constexpr std::size_t kDisconnectReasonOffset = 6;
constexpr std::size_t kInterfaceNameOffset = 2;

struct [[gnu::packed]] AddRing {
  static constexpr std::uint16_t kToServer = 1;

  std::uint16_t type;
  std::uint16_t flags;
  std::uint16_t index;
  std::uint16_t region;
  std::uint32_t offset;
  std::uint8_t log2_size;
};

// Each end's last message has an interface name, which memif only displays. librpc always sends
// this one, and so can tell whether its peer is librpc too.
constexpr std::array<char, 32> kInterfaceName = {"librpc endpoint"};

constexpr std::chrono::milliseconds kHandshakeTimeout = 30s;

// In DPDK 22.11, closing a server leaks its listening socket, so servers are kept and reused for
// the next link with the same arguments. `ControlLock` guards them.
std::multimap<std::string, MemifLink::End>& idle_servers() {
  static auto* const servers = new std::multimap<std::string, MemifLink::End>;
  return *servers;
}

}  // namespace

std::uint32_t memif_buffer_bytes(std::uint16_t mtu) {
  const std::uint32_t lines = (mtu + RTE_ETHER_HDR_LEN + 63) / 64;
  return (lines | 1) * 64;
}

Devargs memif_client(std::uint16_t mtu, std::uint16_t descriptors) {
  return Devargs(detail::concat("net_memif,role=client,bsize=", memif_buffer_bytes(mtu),
                                ",rsize=", std::countr_zero(descriptors)));
}

absl::StatusOr<std::unique_ptr<MemifLink>> MemifLink::establish(Devargs device, int peer,
                                                                rte_mempool* pool,
                                                                const StopSignal& stop) {
  device.rename("net_memif");
  device.erase("socket");
  device.erase("socket-abstract");
  std::unique_ptr<MemifLink> link(new MemifLink(std::move(device)));
  SharedMemory shared;
  absl::Status status = link->open_device();
  if (status.ok()) status = link->start_driver(pool);
  if (status.ok()) status = link->relay_handshake(peer, stop, shared);
  if (status.ok()) status = link->wait_until_up(stop);
  if (!status.ok()) return status;
  link->warm_up(shared);
  return link;
}

void MemifLink::warm_up(const SharedMemory& shared) {
  const std::vector<std::span<std::byte>> mappings = mappings_of(shared.file.get());
  // Otherwise each of the first few hundred calls may wait for page faults on both sides. Kernels
  // before 5.14 refuse the advice. A peer in zero-copy mode shares all of its packet memory.
  constexpr std::size_t kMostBytes = 64 << 20;
  for (const std::span<std::byte> mapping : mappings) {
    if (mapping.size() <= kMostBytes) madvise(mapping.data(), mapping.size(), MADV_POPULATE_WRITE);
  }
  // Another program may arrange its buffers differently. If both ends are in this process, it is
  // not known which mapping will last as long as this port.
  if (!peer_is_librpc_ || mappings.size() != 1) return;
  const auto to_server = MemifRing::in(mappings.front(), shared.to_server);
  const auto to_client = MemifRing::in(mappings.front(), shared.to_client);
  if (!to_server || !to_client) return;
  rings_ = is_server() ? std::make_unique<MemifRings>(*to_server, *to_client)
                       : std::make_unique<MemifRings>(*to_client, *to_server);
}

MemifLink::~MemifLink() {
  if (end_.port == nullptr) return;
  const ControlLock control;
  end_.port->stop();
  if (is_server()) idle_servers().emplace(device_.text(), std::move(end_));
}

absl::Status MemifLink::open_device() {
  const ControlLock control;
  if (auto idle = idle_servers().extract(device_.text())) {
    end_ = std::move(idle.mapped());
    return absl::OkStatus();
  }
  if (rte_eth_dev_count_total() == RTE_MAX_ETHPORTS) {
    return absl::ResourceExhaustedError(detail::concat(
        "each peer process takes a port, and this build of DPDK has only ", RTE_MAX_ETHPORTS));
  }
  Devargs device = device_;
  device.rename(unique_name("net_memif_"));
  end_.socket.path = detail::concat("librpc-memif/", getpid(), "/", std::random_device()());
  device.set("socket", end_.socket.path);
  absl::StatusOr<std::unique_ptr<Port>> port = Port::open(device);
  if (!port.ok()) return port.status();
  end_.port = *std::move(port);
  return absl::OkStatus();
}

absl::Status MemifLink::start_driver(rte_mempool* pool) {
  absl::StatusOr<net::FileDescriptor> listener = net::FileDescriptor();
  if (!is_server()) listener = listen_on(end_.socket);
  if (!listener.ok()) return listener.status();
  // The client's `rsize` argument sets the ring's size, so the PMD ignores `descriptors`.
  const Port::Params params{
      .pool = pool, .descriptors = kBurst, .tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS};
  if (absl::Status status = end_.port->start(params); !status.ok()) return status;
  driver_ = is_server() ? connect_to(end_.socket) : accept_from(listener->get());
  if (peer_of(driver_.get()).pid == getpid()) return absl::OkStatus();
  return absl::UnavailableError("cannot reach the memif driver of this process");
}

absl::Status MemifLink::relay_handshake(int peer, const StopSignal& stop, SharedMemory& shared) {
  for (std::uint16_t type = 0; type != kConnectedMessage;) {
    const std::optional<int> from = stop.wait_for({driver_.get(), peer}, kHandshakeTimeout);
    std::optional<SocketMessage> message = from ? receive_message(*from) : std::nullopt;
    if (message) std::memcpy(&type, message->data.data(), sizeof(type));
    if (message && (type == kConnectMessage || type == kConnectedMessage)) {
      std::byte* const name = &message->data[kInterfaceNameOffset];
      if (*from == peer) {
        peer_is_librpc_ = std::memcmp(name, kInterfaceName.data(), kInterfaceName.size()) == 0;
      } else {
        std::memcpy(name, kInterfaceName.data(), kInterfaceName.size());
      }
    }
    if (!message || !send_message(*from == peer ? driver_.get() : peer, message->bytes(),
                                  message->descriptor.get())) {
      return absl::AbortedError("the memif handshake was cut short");
    }
    if (type == kAddRegionMessage && !shared.file) shared.file = std::move(message->descriptor);
    if (const auto ring = detail::load<AddRing>(message->data.data());
        type == kAddRingMessage && ring.index == 0 && ring.region == 0) {
      const bool is_to_server = (ring.flags & AddRing::kToServer) != 0;
      (is_to_server ? shared.to_server : shared.to_client) = {ring.offset, ring.log2_size,
                                                              is_to_server};
    }
    if (type == kDisconnectMessage) {
      const std::string_view reason =
          as_text(Bytes(message->data).subspan(kDisconnectReasonOffset));
      return absl::FailedPreconditionError(
          detail::concat("memif refused the link: ", reason.substr(0, reason.find('\0'))));
    }
  }
  return absl::OkStatus();
}

absl::Status MemifLink::wait_until_up(const StopSignal& stop) {
  for (auto waited = 0ms; end_.port->link().link_status != RTE_ETH_LINK_UP; ++waited) {
    if (stop.wait_for({driver_.get()}, 1ms) || stop.is_raised() || waited > kHandshakeTimeout) {
      return absl::AbortedError("the memif driver did not bring its link up");
    }
  }
  // A client offers its buffers to the server only when it polls.
  rte_mbuf* none = nullptr;
  rte_eth_rx_burst(end_.port->id(), kSharedQueue, &none, 0);
  return absl::OkStatus();
}

}  // namespace rpc::dpdk
