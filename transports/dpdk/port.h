// One ethdev port, from its probing to its removal.
#pragma once

#include <absl/status/statusor.h>
#include <rte_ethdev.h>

#include <memory>
#include <string>
#include <string_view>

#include "transports/dpdk/devargs.h"
#include "transports/dpdk/frame.h"

namespace rpc::dpdk {

class Port {
 public:
  /// Claims the port of `device`, which is probed unless the EAL has it already.
  static absl::StatusOr<std::unique_ptr<Port>> open(const Devargs& device);

  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  /// Stops the port, and removes it if it was probed here.
  ~Port();

  struct Params {
    rte_mempool* pool = nullptr;
    std::uint16_t mtu = RTE_ETHER_MTU;
    /// Whether to call `rte_eth_dev_set_mtu` as well.
    bool sets_mtu = false;
    std::uint16_t queues = 1;
    std::uint16_t descriptors = 0;
    std::uint64_t rx_offloads = 0;
    std::uint64_t tx_offloads = 0;
    bool rx_interrupts = false;
  };
  /// May follow `stop`, or a `start` that failed.
  absl::Status start(const Params& params);
  void stop();

  std::uint16_t id() const { return id_; }
  const std::string& name() const { return name_; }
  const rte_eth_dev_info& info() const { return info_; }
  std::string_view driver() const { return info_.driver_name; }
  bool is_vdev() const;
  int max_mtu() const;
  bool was_probed_here() const { return probed_here_; }
  /// The number in effect, after adjustment to the device's limits.
  std::uint16_t rx_descriptors() const { return rx_descriptors_; }
  Mac mac() const;
  /// All zero if the driver cannot say.
  rte_eth_link link() const;

 private:
  Port(std::uint16_t id, std::string name, bool probed_here)
      : id_(id), name_(std::move(name)), probed_here_(probed_here) {}

  absl::Status claim();

  std::uint16_t id_;
  std::string name_;
  bool probed_here_;
  std::uint64_t owner_ = RTE_ETH_DEV_NO_OWNER;
  rte_eth_dev_info info_{};
  std::uint16_t rx_descriptors_ = 0;
  bool started_ = false;
};

}  // namespace rpc::dpdk
