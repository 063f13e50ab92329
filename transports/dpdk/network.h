// A network: the device, mempool and switch that a process's endpoints on one device share.
#pragma once

#include <absl/status/statusor.h>
#include <rte_version.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "librpc/types.h"
#include "transports/dpdk/config.h"
#include "transports/dpdk/mbuf_pool.h"
#include "transports/dpdk/virtual_switch.h"

namespace rpc::dpdk {

/// How the device can send a body straight from its msgbuf, without a copy into an mbuf.
enum class BodyAccess : std::uint8_t {
  kNone,
  /// The PMD copies the body before `rte_eth_tx_burst` returns.
  kDuringSend,
  /// The device reads the body later, from memory that was mapped for DMA.
  kDma,
};

/// From DPDK 23.03, memif gives each segment of a chain a buffer of its own, so the peer would get
/// the frame in pieces.
inline constexpr BodyAccess kMemifBodyAccess =
    RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0) ? BodyAccess::kDuringSend : BodyAccess::kNone;

/// These do not change once the network is open.
struct NetworkProperties {
  std::string driver;
  Mac mac{};
  std::uint16_t mtu = 0;
  std::uint32_t rx_capacity_frames = 0;
  /// The offloads that the port was started with.
  std::uint64_t tx_offloads = 0;
  bool can_offload_checksums = false;
  /// Whether frames leave this machine's memory, and so can be damaged.
  bool has_wire = false;
  BodyAccess body_access = BodyAccess::kNone;
  rte_device* device = nullptr;
  double link_gbps = 0;
  /// The port, if its queues were set up with interrupts.
  std::optional<std::uint16_t> rx_interrupt_port;
  /// Why endpoints get no queue of their own from rte_flow. Empty if they can.
  std::string why_no_flows;
  bool isolated = false;
  std::vector<Fact> facts;
};

/// Unless a method says otherwise, the threads of all endpoints may call it concurrently.
class Network {
 public:
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  const NetworkProperties& properties() const { return properties_; }
  VirtualSwitch& vswitch() { return vswitch_; }
  rte_mempool* pool() const { return pool_->get(); }
  /// The pool of `BodySegments`. Null unless `body_access` is `kDuringSend`.
  rte_mempool* segment_pool() const { return segment_pool_ ? segment_pool_->get() : nullptr; }

  /// Assigns the endpoint its address and queue. Calls of `admit` and `release` are serialized.
  virtual absl::Status admit(LocalEndpoint& endpoint, const Config& config) = 0;
  virtual void release(LocalEndpoint& endpoint) = 0;

  /// Returns the path to `peer` if it is an endpoint of this network. Needs the read lock.
  std::optional<Path> find_local_endpoint(const Address& peer) const;
  /// Returns the path to any other peer, or nothing until it is resolved. Needs the read lock.
  virtual absl::StatusOr<std::optional<Path>> find(LocalEndpoint& from, const Address& peer,
                                                   const Subnet& subnet) = 0;
  /// Called for each frame that is not a UDP datagram, such as ARP. Needs the read lock.
  virtual void on_other_frame(LocalEndpoint& /*reader*/, Bytes /*frame*/) {}

  /// Whether every link leads to a process of this host that forwards nothing.
  virtual bool ends_on_this_host() const { return false; }

  /// Returns an error if the link is down, or nothing if it cannot be queried now. May be slow.
  virtual std::optional<absl::Status> check_link() { return std::nullopt; }
  /// Returns how many frames the device has dropped for lack of buffers since the last call.
  virtual std::uint64_t take_overruns() { return 0; }

 protected:
  Network() = default;

  /// The clocks of two endpoints need not agree, so shared state uses this one.
  static Time shared_now() { return Time(std::chrono::steady_clock::now().time_since_epoch()); }

  /// Calls `claim` with the address or, if its port is 0, with ephemeral ports until one is free.
  static absl::Status choose_port(Address& address,
                                  absl::FunctionRef<absl::Status(const Address&)> claim);

  /// Starts the EAL, and sets up the properties and mempool of a network of memif links.
  absl::Status prepare_for_memif(const Config& config);

  void set_body_access(BodyAccess access);

  NetworkProperties properties_;
  std::shared_ptr<MbufPool> pool_;
  std::unique_ptr<MbufPool> segment_pool_;
  VirtualSwitch vswitch_{MbufPool::kExtraMbufs / 4};
};

/// Attaches an endpoint to a network, which is open for as long as it has any endpoint.
class Membership {
 public:
  static absl::StatusOr<std::unique_ptr<Membership>> join(const Config& config);

  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  Network& network() const { return *network_; }
  LocalEndpoint& endpoint() const { return *endpoint_; }

 private:
  Membership(std::shared_ptr<Network> network, std::unique_ptr<LocalEndpoint> endpoint)
      : network_(std::move(network)), endpoint_(std::move(endpoint)) {}

  std::shared_ptr<Network> network_;
  std::unique_ptr<LocalEndpoint> endpoint_;
};

}  // namespace rpc::dpdk
