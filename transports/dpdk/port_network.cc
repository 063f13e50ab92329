#include "transports/dpdk/port_network.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "lib/base/text.h"
#include "transports/dpdk/dma_mapping.h"
#include "transports/dpdk/eal.h"
#include "transports/dpdk/nic_drivers.h"

namespace rpc::dpdk {
namespace {

using detail::concat;

// A multiple of 1 KiB, since Intel NICs round their buffer size down to one. It leaves room for the
// Ethernet header, VLAN tags, and the header of af_packet or virtio.
std::uint32_t port_frame_bytes(std::uint16_t mtu) {
  return std::max<std::uint32_t>(RTE_MBUF_DEFAULT_DATAROOM, RTE_ALIGN_CEIL(mtu + 128U, 1024U));
}

// af_packet truncates frames at 2 KiB by default. Its block size must be a multiple of `framesz`.
Devargs with_frame_size(Devargs device, std::uint16_t mtu) {
  if (device.name().starts_with("net_af_packet") && mtu > RTE_ETHER_MTU && !device.get("framesz")) {
    device.set("framesz", concat(port_frame_bytes(mtu)));
    device.set("blocksz", concat(port_frame_bytes(mtu) * 64));
  }
  return device;
}

bool is_shared_nic(const Config& config) {
  return config.pci && config.pci->is_shared_with_kernel();
}

std::optional<KernelInterface> kernel_side(const Config& config, const Port& port) {
  if (const auto remote = config.device.get("remote")) return KernelInterface(*remote);
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(port.info().if_index, name.data()) == nullptr) return std::nullopt;
  return KernelInterface(name.data());
}

// A mana port has one user at a time, which is the kernel while its interface is up. One PCI device
// may have several ports, so only the MAC address identifies the interface.
absl::Status with_kernel_fix(const absl::Status& failure, const Config& config, const Port& port) {
  if (!config.pci || !config.pci->is_bifurcated() || is_shared_nic(config)) return failure;
  return {failure.code(),
          concat(failure.message(),
                 "; the kernel must let go of the port first: run `sudo ip link set NAME down` ",
                 "for each interface whose address is ", format_mac(port.mac()))};
}

// A stopped port that stays probed may keep its mbufs, as virtio does even when its queues are set
// up again. So its mempools are never freed, and are reused when it is next opened.
absl::StatusOr<std::shared_ptr<MbufPool>> pool_for(const Port& port,
                                                   const MbufPool::Params& params) {
  static auto* const persistent_pools = new std::multimap<std::string, std::shared_ptr<MbufPool>>;
  for (const auto& [name, pool] : *persistent_pools) {
    if (name == port.name() && pool->satisfies(params)) return pool;
  }
  absl::StatusOr<std::shared_ptr<MbufPool>> pool = MbufPool::create(params);
  if (pool.ok() && !port.was_probed_here()) persistent_pools->emplace(port.name(), *pool);
  return pool;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Network>> PortNetwork::open(const Config& config) {
  if (absl::Status status = start_eal(config); !status.ok()) return status;
  auto port = Port::open(with_frame_size(config.device, config.mtu_or_default()));
  if (!port.ok()) return port.status();
  auto network = std::make_shared<PortNetwork>(*std::move(port));
  if (absl::Status status = network->start(config); !status.ok()) return status;
  return network;
}

bool PortNetwork::copies_frames() const {
  const std::string_view driver = port_->driver();
  return driver == "net_af_packet" || driver == "net_tap" || driver == "net_memif";
}

absl::Status PortNetwork::start(const Config& config) {
  const rte_eth_dev_info& info = port_->info();
  kernel_ = kernel_side(config, *port_);
  if (absl::Status status = choose_mtu(config); !status.ok()) return status;

  properties_.isolated =
      config.isolate.value_or(is_shared_nic(config) || config.device.get("remote").has_value());
  // Most PMDs take flow isolation only before the port starts, but tap forgets it on starting.
  const bool isolates_late = port_->driver() == "net_tap";
  if (absl::Status status = isolates_late ? absl::OkStatus() : isolate(); !status.ok())
    return status;

  choose_offloads(config);
  Port::Params params{
      .mtu = port_mtu(config),
      .sets_mtu = sets_mtu(config),
      .queues = std::min(config.queues, max_queue_pairs(info)),
      .descriptors = config.descriptors,
      .rx_offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_UDP_CKSUM,
      .tx_offloads = properties_.tx_offloads,
      // On uio, receive interrupts would share one line with link status interrupts.
      .rx_interrupts = config.rx_interrupts && !port_->is_vdev() &&
                       !(config.pci && config.pci->is_on_uio()) &&
                       !holds_back_frames_with_interrupts(port_->driver())};
  const std::uint32_t queued_frames = copies_frames() ? 0 : params.queues * 2 * params.descriptors;
  auto pool =
      pool_for(*port_, {.frames = MbufPool::kExtraMbufs + config.descriptors + queued_frames,
                        .frame_bytes = port_frame_bytes(std::max(properties_.mtu, params.mtu)),
                        .numa_node = rte_eth_dev_socket_id(port_->id()),
                        .for_dma = !copies_frames()});
  if (!pool.ok()) return pool.status();
  pool_ = *std::move(pool);
  params.pool = pool_->get();

  if (absl::Status status = start_port(params); !status.ok()) {
    return with_kernel_fix(status, config, *port_);
  }
  if (absl::Status status = isolates_late ? isolate() : absl::OkStatus(); !status.ok())
    return status;
  if (absl::Status status = wait_for_link(config.link_wait); !status.ok()) return status;
  describe_port();
  take_overruns();
  vswitch_.add_link(
      {.id = VirtualSwitch::kOnlyLink,
       .port = port_->id(),
       .queues = queues_,
       .max_datagram_bytes = static_cast<std::uint16_t>(properties_.mtu - kIpAndUdpBytes)});
  return absl::OkStatus();
}

absl::Status PortNetwork::isolate() {
  if (!properties_.isolated) return absl::OkStatus();
  absl::Status status =
      kernel_ ? isolate_port(port_->id()) : absl::NotFoundError("it has no kernel interface");
  if (status.ok()) return status;
  return absl::FailedPreconditionError(
      concat("cannot isolate the device ", port_->name(), ": ", status.message(),
             "; dpdk_isolate=off takes all of its traffic from the kernel"));
}

absl::Status PortNetwork::choose_mtu(const Config& config) {
  int most = copies_frames() ? UINT16_MAX : port_->max_mtu();
  std::string fix = "lower it";
  if (kernel_ && (port_->is_vdev() || is_shared_nic(config))) {
    // A tap's interface exists only for this port, so its MTU may be set. Others are the user's.
    const bool is_own = port_->driver() == "net_tap" && !config.device.get("remote");
    if (is_own && config.mtu) kernel_->set_mtu(*config.mtu);
    most = std::min(most, kernel_->mtu().value_or(most));
    fix = concat("lower it, or run `sudo ip link set ", kernel_->name(), " mtu ",
                 config.mtu_or_default(), "`");
  }
  if (config.mtu > most) {
    return absl::InvalidArgumentError(concat("mtu is ", *config.mtu, ", but the device ",
                                             port_->name(), " takes at most ", most, "; ", fix));
  }
  properties_.mtu = static_cast<std::uint16_t>(std::min<int>(config.mtu_or_default(), most));
  return absl::OkStatus();
}

std::uint16_t PortNetwork::port_mtu(const Config& config) const {
  if (copies_frames()) return RTE_ETHER_MTU;
  const int needed = std::max<int>(properties_.mtu, std::min(RTE_ETHER_MTU, port_->max_mtu()));
  // mlx5 applies the port's MTU to the kernel's interface, which other traffic uses too.
  const bool keeps_mtu = kernel_ && is_shared_nic(config);
  return static_cast<std::uint16_t>(keeps_mtu ? kernel_->mtu().value_or(needed) : needed);
}

bool PortNetwork::sets_mtu(const Config& config) const {
  // Some PMDs would apply the MTU to the kernel's interface too.
  if (kernel_ || copies_frames()) return false;
  return port_mtu(config) != RTE_ETHER_MTU || !reattaches_to_set_mtu(port_->driver());
}

BodyAccess PortNetwork::possible_body_access() const {
  const std::string_view driver = port_->driver();
  // tap computes a wrong checksum for an mbuf chain that has a segment of odd length.
  if ((port_->info().tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) == 0 || driver == "net_tap") {
    return BodyAccess::kNone;
  }
  if (copies_frames()) return driver == "net_memif" ? kMemifBodyAccess : BodyAccess::kDuringSend;
  return !port_->is_vdev() && supports_dma_mapping(port_->info().device) ? BodyAccess::kDma
                                                                         : BodyAccess::kNone;
}

// A PMD picks its transmit function by the offloads, so only those that will be used are enabled.
void PortNetwork::choose_offloads(const Config& config) {
  const std::uint64_t capable = port_->info().tx_offload_capa;
  properties_.can_offload_checksums = (capable & RTE_ETH_TX_OFFLOAD_UDP_CKSUM) != 0;
  const std::uint64_t checksums = config.offloads_checksums && properties_.can_offload_checksums
                                      ? capable & kChecksumOffloads
                                      : 0;
  // Chained mbufs slow a vectorized transmit by more than a copy costs, except for jumbo frames.
  const bool pays =
      properties_.mtu > RTE_ETHER_MTU || !has_vector_transmit(port_->driver(), checksums);
  if (config.zero_copy.value_or(pays)) set_body_access(possible_body_access());
  // Without zero-copy, every mbuf is from one pool and has one reference, as fast free requires.
  properties_.tx_offloads = checksums | (properties_.body_access != BodyAccess::kNone
                                             ? RTE_ETH_TX_OFFLOAD_MULTI_SEGS
                                             : capable & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE);
}

// No query says whether rules, interrupts or a number of queues will work, so each is tried.
absl::Status PortNetwork::start_port(Port::Params params) {
  absl::Status steered = params.queues > 1 ? start_with_rules(params)
                                           : absl::UnimplementedError("the port has one queue");
  if (steered.ok()) return steered;
  properties_.why_no_flows = std::string(steered.message());
  // Some devices spread frames over their queues by default, so only one queue is configured.
  params.queues = 1;
  return start_queues(params);
}

absl::Status PortNetwork::start_with_rules(const Port::Params& params) {
  if (const absl::Status status = start_queues(params); !status.ok()) {
    return absl::UnimplementedError(
        concat("the driver refused ", params.queues, " queues: ", status.message()));
  }
  // This address is reserved for documentation, so the trial rule diverts no real traffic.
  constexpr Address kTrial{RTE_BE32(RTE_IPV4(192, 0, 2, 1)), RTE_BE16(9)};
  const absl::Status trial = FlowRule::for_udp(port_->id(), port_->mac(), kTrial, 1).status();
  if (!trial.ok()) {
    port_->stop();
    return absl::UnimplementedError(concat("the driver refused a rule: ", trial.message()));
  }
  if (!properties_.isolated) {
    // Failure is ignored: most devices refuse this rule, but deliver ARP to queue 0 anyway.
    absl::StatusOr<FlowRule> rule = FlowRule::for_arp(port_->id(), kSharedQueue);
    if (rule.ok()) arp_rule_ = *std::move(rule);
  }
  return absl::OkStatus();
}

absl::Status PortNetwork::start_queues(Port::Params params) {
  absl::Status status = port_->start(params);
  if (!status.ok() && params.rx_interrupts) {
    params.rx_interrupts = false;
    status = port_->start(params);
  }
  properties_.rx_interrupt_port = params.rx_interrupts ? std::optional(port_->id()) : std::nullopt;
  queues_ = params.queues;
  return status;
}

absl::Status PortNetwork::wait_for_link(Duration limit) {
  for (const Time end = shared_now() + limit; port_->link().link_status != RTE_ETH_LINK_UP;) {
    if (shared_now() >= end) {
      return absl::UnavailableError(concat("the link of ", port_->name(), " is down; check its ",
                                           "cable and switch, or raise dpdk_link_wait_ms"));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return absl::OkStatus();
}

void PortNetwork::describe_port() {
  const std::string_view driver = port_->driver();
  properties_.driver = driver;
  properties_.mac = port_->mac();
  properties_.has_wire = true;
  properties_.device = port_->info().device;

  // A NIC may leave a burst of descriptors unfilled. By default the kernel queues of tap and
  // af_packet hold 1000 and 512 frames, and virtio's holds 256.
  const bool is_paravirtual = driver == "net_virtio" || driver == "net_vmxnet3";
  properties_.rx_capacity_frames = port_->rx_descriptors() - 2 * kBurst;
  if (copies_frames() || driver == "net_virtio") {
    properties_.rx_capacity_frames =
        std::min<std::uint32_t>(properties_.rx_capacity_frames, copies_frames() ? 448 : 192);
  }

  const std::uint32_t mbps = port_->link().link_speed;
  if ((!port_->is_vdev() || driver == "net_bonding") && !is_paravirtual &&
      mbps != RTE_ETH_SPEED_NUM_UNKNOWN) {
    properties_.link_gbps = mbps / 1000.0;
  }

  properties_.facts = {{"numa_node", std::int64_t{rte_eth_dev_socket_id(port_->id())}},
                       {"queues", std::int64_t{queues_}},
                       {"rx_descriptors", std::int64_t{port_->rx_descriptors()}}};
  if (kernel_) properties_.facts.push_back({"interface", kernel_->name()});
  if (properties_.link_gbps > 0) properties_.facts.push_back({"speed_gbps", properties_.link_gbps});
}

std::uint16_t PortNetwork::free_queue() const {
  for (std::uint16_t queue = 1; queue < queues_; ++queue) {
    const auto owns = [queue](const auto& claim) { return claim.first->queue == queue; };
    if (std::ranges::none_of(claims_, owns)) return queue;
  }
  return kSharedQueue;
}

absl::Status PortNetwork::admit(LocalEndpoint& endpoint, const Config& config) {
  Claim claim;
  Config wanted = config;
  if (properties_.isolated && wanted.address.ip == 0) wanted.address.ip = kernel_->ip();
  if (properties_.isolated && wanted.address.ip != 0) {
    absl::StatusOr<net::FileDescriptor> socket = kernel_->reserve(wanted.address);
    if (!socket.ok()) return socket.status();
    claim.kernel_socket = *std::move(socket);
  }
  if (absl::Status status = ArpNetwork::admit(endpoint, wanted); !status.ok()) return status;

  const std::uint16_t queue = free_queue();
  if (queue != kSharedQueue || properties_.isolated) {
    absl::StatusOr<FlowRule> rule =
        FlowRule::for_udp(port_->id(), properties_.mac, endpoint.address, queue);
    if (rule.ok()) {
      claim.rule = *std::move(rule);
      endpoint.queue = queue;
    } else if (properties_.isolated) {
      ArpNetwork::release(endpoint);
      return absl::FailedPreconditionError(
          concat("the isolated device ", port_->name(), " refused the rule for ",
                 to_string(endpoint.address), ": ", rule.status().message(),
                 "; dpdk_isolate=off needs none"));
    }
  }
  claims_.emplace(&endpoint, std::move(claim));
  return absl::OkStatus();
}

void PortNetwork::release(LocalEndpoint& endpoint) {
  claims_.erase(&endpoint);
  ArpNetwork::release(endpoint);
}

// On an isolated port, the kernel handles ARP.
std::optional<Mac> PortNetwork::request_mac(LocalEndpoint& from, Ip ip) {
  if (!properties_.isolated) return ArpNetwork::request_mac(from, ip);
  // The peer is another process on this port. The device may or may not loop the frame back.
  if (ip == from.address.ip) return properties_.mac;
  const std::optional<Mac> mac = kernel_->neighbor(ip);
  if (!mac) kernel_->solicit(ip);
  return mac;
}

std::optional<absl::Status> PortNetwork::check_link() {
  const ControlLock control(std::try_to_lock);
  if (!control) return std::nullopt;
  if (port_->link().link_status == RTE_ETH_LINK_UP) return absl::OkStatus();
  return absl::UnavailableError(concat("the link of ", port_->name(), " went down"));
}

std::uint64_t PortNetwork::take_overruns() {
  const ControlLock control(std::try_to_lock);
  rte_eth_stats stats{};
  if (!control || rte_eth_stats_get(port_->id(), &stats) != 0) return 0;
  const std::uint64_t total = stats.imissed + stats.rx_nombuf;
  return total - std::min(total, std::exchange(overruns_taken_, total));
}

}  // namespace rpc::dpdk
