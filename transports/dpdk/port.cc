#include "transports/dpdk/port.h"

#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_eal.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <tuple>

#include "lib/base/text.h"
#include "lib/diagnostics/host_checks.h"
#include "transports/dpdk/eal.h"

namespace rpc::dpdk {
namespace {

using detail::concat;

// Does not use RTE_ETH_FOREACH_DEV, which skips ports that have an owner.
std::optional<std::uint16_t> find_port(const std::string& name) {
  if (std::uint16_t id = 0; rte_eth_dev_get_port_by_name(name.c_str(), &id) == 0) return id;
  for (std::uint16_t id = 0; id < RTE_MAX_ETHPORTS; ++id) {
    rte_eth_dev_info info{};
    if (rte_eth_dev_is_valid_port(id) != 0 && rte_eth_dev_info_get(id, &info) == 0 &&
        name == rte_dev_name(info.device)) {
      return id;
    }
  }
  return std::nullopt;
}

std::string probing_fix(const Devargs& device) {
  if (!device.is_pci()) {
    return concat("check its arguments and privileges (net_af_packet needs CAP_NET_RAW, net_tap ",
                  "CAP_NET_ADMIN), or ", device_choices(list_pci_devices()));
  }
  if (rte_eal_has_hugepages() == 0) {
    return "the EAL runs without hugepages; reserve some and start the program again";
  }
  std::string fix =
      "check that no other process has it, that its DPDK driver is installed, that this user may "
      "open /dev/vfio (on mlx5, has CAP_NET_RAW and CAP_NET_ADMIN), and on uio or with no IOMMU "
      "that dpdk_eal_args has --iova-mode=pa";
  if (const std::optional<std::int64_t> limit = detail::memlock_limit_bytes()) {
    fix += concat(". The memlock limit is ", *limit, " bytes, and a port pins 134217728 or more: `",
                  detail::kMemlockFix, "`");
  }
  return fix;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> Port::open(const Devargs& device) {
  const ControlLock control;
  std::optional<std::uint16_t> id = find_port(device.name());
  const bool probe = !id;
  if (probe) {
    const int result = rte_dev_probe(device.text().c_str());
    id = find_port(device.name());
    if (!id) {
      return control.error(result < -1 ? result : ENODEV,
                           concat("cannot open the device '", device.text(), "'"),
                           probing_fix(device));
    }
  }
  std::unique_ptr<Port> port(new Port(*id, device.name(), probe));
  if (absl::Status status = port->claim(); !status.ok()) return status;
  return port;
}

absl::Status Port::claim() {
  const ControlLock control;
  rte_eth_dev_owner owner{.id = RTE_ETH_DEV_NO_OWNER, .name = "librpc"};
  int result = rte_eth_dev_info_get(id_, &info_);
  if (result == 0) result = rte_eth_dev_owner_new(&owner.id);
  if (result == 0) result = rte_eth_dev_owner_set(id_, &owner);
  if (result != 0) {
    return control.error(result, concat("cannot claim the device ", name_),
                         "another part of this process owns it, so choose another");
  }
  owner_ = owner.id;
  return absl::OkStatus();
}

Port::~Port() {
  const ControlLock control;
  stop();
  if (owner_ != RTE_ETH_DEV_NO_OWNER) std::ignore = rte_eth_dev_owner_unset(id_, owner_);
  if (probed_here_ && info_.device != nullptr) {
    rte_eth_dev_close(id_);
    rte_dev_remove(info_.device);
  }
}

absl::Status Port::start(const Params& params) {
  const ControlLock control;
  const auto failure = [&](int error, std::string_view step) {
    const bool is_running = error == -EBUSY && step == "configure";
    return control.error(error, concat("cannot ", step, " the device ", name_),
                         is_running ? "the application must leave this port stopped" : "");
  };
  rte_eth_conf conf{};
  conf.rxmode.mtu = params.mtu;
  conf.rxmode.offloads = params.rx_offloads;
  conf.txmode.offloads = params.tx_offloads;
  conf.intr_conf.rxq = params.rx_interrupts ? 1 : 0;
  int result = rte_eth_dev_configure(id_, params.queues, params.queues, &conf);
  if (result != 0) return failure(result, "configure");

  rx_descriptors_ = params.descriptors;
  std::uint16_t tx_descriptors = params.descriptors;
  result = rte_eth_dev_adjust_nb_rx_tx_desc(id_, &rx_descriptors_, &tx_descriptors);
  const auto socket = static_cast<unsigned>(rte_eth_dev_socket_id(id_));
  for (std::uint16_t queue = 0; result == 0 && queue < params.queues; ++queue) {
    // Without `rx_drop_en`, one endpoint that stops polling can stall every queue of the port.
    rte_eth_rxconf rx_conf = info_.default_rxconf;
    if (params.queues > 1) rx_conf.rx_drop_en = 1;
    result = rte_eth_rx_queue_setup(id_, queue, rx_descriptors_, socket, &rx_conf, params.pool);
    if (result == 0) result = rte_eth_tx_queue_setup(id_, queue, tx_descriptors, socket, nullptr);
  }
  if (result != 0) return failure(result, "set up the queues of");

  // ena, gve, mana and netvsc learn the MTU only from this call, and not from the configuration.
  // A device that refuses it keeps the MTU that it had, which is enough unless frames are jumbo.
  result = params.sets_mtu ? rte_eth_dev_set_mtu(id_, params.mtu) : 0;
  if (result != 0 && result != -ENOTSUP && params.mtu > RTE_ETHER_MTU) {
    return failure(result, concat("set an MTU of ", params.mtu, " on"));
  }

  result = rte_eth_dev_start(id_);
  started_ = result == 0;
  return started_ ? absl::OkStatus() : failure(result, "start");
}

void Port::stop() {
  const ControlLock control;
  // PMD callbacks run on the interrupt thread, and memif's race with a stop on any other thread.
  if (std::exchange(started_, false)) {
    const auto stop = [this] { std::ignore = rte_eth_dev_stop(id_); };
    driver() == "net_memif" ? run_on_interrupt_thread(stop) : stop();
  }
}

bool Port::is_vdev() const {
  return std::string_view(rte_bus_name(rte_dev_bus(info_.device))) == "vdev";
}

int Port::max_mtu() const {
  // A driver that states no largest MTU is held to its largest frame.
  if (info_.max_mtu != UINT16_MAX) return info_.max_mtu;
  constexpr std::uint32_t kFraming = RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
  return static_cast<int>(std::min<std::uint32_t>(info_.max_rx_pktlen - kFraming, UINT16_MAX));
}

Mac Port::mac() const {
  rte_ether_addr address{};
  std::ignore = rte_eth_macaddr_get(id_, &address);
  return std::bit_cast<Mac>(address);
}

rte_eth_link Port::link() const {
  const ControlLock control;
  rte_eth_link link{};
  return rte_eth_link_get_nowait(id_, &link) == 0 ? link : rte_eth_link{};
}

}  // namespace rpc::dpdk
