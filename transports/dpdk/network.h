// What the endpoints of a process that chose one device share.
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
#include "transports/dpdk/switchboard.h"

namespace rpc::dpdk {

/// How a frame can refer to a body in a msgbuf, in place of a copy.
enum class BodyAccess : std::uint8_t {
  kNone,
  /// The driver copies it before `rte_eth_tx_burst` returns.
  kDuringSend,
  /// The device reads it later, from memory that was mapped for it.
  kDma,
};

/// From DPDK 23.03, memif gives each segment of a chain a buffer of its own, so the peer would get
/// the frame in pieces.
inline constexpr BodyAccess kMemifBodyAccess =
    RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0) ? BodyAccess::kDuringSend : BodyAccess::kNone;

/// What is fixed once a network is open.
struct Abilities {
  std::string driver;
  Mac mac{};
  std::uint16_t mtu = 0;
  std::uint32_t rx_capacity_frames = 0;
  /// Those that the port was started with.
  std::uint64_t tx_offloads = 0;
  bool can_offload_checksums = false;
  /// Whether frames leave this machine's memory, and so can be damaged.
  bool has_wire = false;
  BodyAccess body_access = BodyAccess::kNone;
  rte_device* device = nullptr;
  double link_gbps = 0;
  /// The port, if its queues were set up with interrupts.
  std::optional<std::uint16_t> interrupting_port;
  /// Why endpoints have no queue of their own.
  std::string why_no_flows;
  bool isolated = false;
  std::vector<Fact> facts;
};

/// Unless a method says otherwise, the threads of all stations may call it at once.
class Network {
 public:
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  const Abilities& abilities() const { return abilities_; }
  Switchboard& switchboard() { return switchboard_; }
  rte_mempool* pool() const { return pool_->get(); }

  /// Gives the station its address and its queue. Calls of this and `release` never overlap.
  virtual absl::Status admit(Station& station, const Config& config) = 0;
  virtual void release(Station& station) = 0;

  /// The way to a station here, if one has the address. It needs a pass.
  std::optional<Path> find_station(const Address& peer) const;
  /// The way to a peer that is not a station here, or nothing yet. It needs a pass.
  virtual absl::StatusOr<std::optional<Path>> find(Station& from, const Address& peer,
                                                   const Subnet& subnet) = 0;
  /// Sees each frame that is not a datagram. It needs a pass.
  virtual void on_other_frame(Station& /*reader*/, Bytes /*frame*/) {}

  /// Whether every link leads to a process of this host that forwards nothing.
  virtual bool ends_on_this_host() const { return false; }

  /// An error if the link is down, or nothing if that cannot be told now. It may take a while.
  virtual std::optional<absl::Status> check_link() { return std::nullopt; }
  /// Frames that the device lost for lack of room, and that no earlier call has returned.
  virtual std::uint64_t take_overruns() { return 0; }

 protected:
  Network() = default;

  /// The clocks of two endpoints need not agree, so what they share keeps its own time.
  static Time shared_now() { return Time(std::chrono::steady_clock::now().time_since_epoch()); }

  /// Tries the address's own port, or if that is 0, free ones until `claim` accepts one.
  static absl::Status choose_port(Address& address,
                                  absl::FunctionRef<absl::Status(const Address&)> claim);

  /// For a network of memif links.
  absl::Status prepare_for_memif(const Config& config);

  Abilities abilities_;
  std::shared_ptr<MbufPool> pool_;
  Switchboard switchboard_{MbufPool::kSpareFrames / 4};
};

/// One endpoint's place on a network, which is opened for the first and closed after the last.
class Membership {
 public:
  static absl::StatusOr<std::unique_ptr<Membership>> join(const Config& config);

  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  Network& network() const { return *network_; }
  Station& station() const { return *station_; }

 private:
  Membership(std::shared_ptr<Network> network, std::unique_ptr<Station> station)
      : network_(std::move(network)), station_(std::move(station)) {}

  std::shared_ptr<Network> network_;
  std::unique_ptr<Station> station_;
};

}  // namespace rpc::dpdk
