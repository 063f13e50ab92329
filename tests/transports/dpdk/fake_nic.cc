#include "tests/transports/dpdk/fake_nic.h"

#include <dlfcn.h>
#include <net/if.h>
#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_errno.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <bit>

#include "lib/base/text.h"
#include "tests/support/catch.h"
#include "transports/dpdk/nic_drivers.h"

// DPDK's own definition of a function that this file replaces.
#define REAL(function) (reinterpret_cast<decltype(function)*>(dlsym(RTLD_NEXT, #function)))

namespace rpc::dpdk {
namespace {

constexpr std::uint64_t kFastFree = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;

std::array<FakeNic*, 2> fake_nics{};

template <typename Key, typename Projection>
FakeNic* find_nic(const Key& key, Projection projection) {
  for (FakeNic* nic : fake_nics) {
    if (nic != nullptr && std::invoke(projection, *nic) == key) return nic;
  }
  return nullptr;
}
FakeNic* nic_of(std::uint16_t port) { return find_nic(port, &FakeNic::port); }
FakeNic* nic_of(const rte_device* device) { return find_nic(device, &FakeNic::device); }

int fail_with(int error) {
  rte_errno = error;
  return -1;
}

void arrive(FakeNic& nic, std::vector<std::byte> frame) {
  if (nic.queues.empty() || !nic.link_is_up ||
      frame.size() > nic.device_mtu + sizeof(rte_ether_hdr))
    return;
  const FrameHeader* header = as_datagram(frame);
  const auto rule = header != nullptr ? std::ranges::find(nic.rules, header->destination(),
                                                          &FakeNic::Rule::destination)
                                      : nic.rules.end();
  if (rule == nic.rules.end() && nic.is_isolated) {
    ++nic.frames_for_kernel;
    return;
  }
  FakeNic::Queue& queue = nic.queues.at(rule != nic.rules.end() ? rule->queue : 0);
  queue.frames.push_back(std::move(frame));
  if (queue.writes_back || queue.frames.size() - queue.written_back == 4) {
    queue.written_back = queue.frames.size();
  }
  if (!std::exchange(queue.is_armed, false)) return;
  eventfd_write(queue.interrupt.get(), 1);
  queue.writes_back = nic.driver.writes_back_once_fired;
}

bool is_mapped(const FakeNic& nic, Bytes bytes) {
  return std::ranges::any_of(nic.mappings, [&](const auto& range) {
    return bytes.data() >= range.first && bytes.data() + bytes.size() <= range.first + range.second;
  });
}

std::vector<std::byte> read_frame(const FakeNic& nic, const rte_mbuf& frame) {
  const std::uint64_t offloads = nic.conf.txmode.offloads;
  REQUIRE((frame.nb_segs == 1 || (offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) != 0));
  std::vector<std::byte> bytes;
  for (const rte_mbuf* segment = &frame; segment != nullptr; segment = segment->next) {
    const Bytes data(rte_pktmbuf_mtod(segment, const std::byte*), segment->data_len);
    const bool is_plain = RTE_MBUF_DIRECT(segment) && segment->pool == nic.pool;
    REQUIRE((is_plain || ((offloads & kFastFree) == 0 && is_mapped(nic, data))));
    bytes.insert(bytes.end(), data.begin(), data.end());
  }
  if ((frame.ol_flags & RTE_MBUF_F_TX_UDP_CKSUM) != 0) {
    REQUIRE((offloads & kChecksumOffloads) == kChecksumOffloads);
    auto& header = *reinterpret_cast<FrameHeader*>(bytes.data());
    header.ip.hdr_checksum = rte_ipv4_cksum(&header.ip);
    header.udp.dgram_cksum = 0;
    header.udp.dgram_cksum = rte_ipv4_udptcp_cksum(&header.ip, &header.udp);
  }
  return bytes;
}

std::uint16_t fake_transmit(void* from, rte_mbuf** frames, std::uint16_t count) {
  constexpr std::size_t kRingFrames = 128;
  FakeNic& nic = *static_cast<FakeNic::Queue*>(from)->nic;
  FakeNic* const peer = fake_nics[fake_nics[0] == &nic ? 1 : 0];
  std::uint16_t taken = 0;
  for (; taken < count && (nic.link_is_up || nic.stuck_frames < kRingFrames); ++taken) {
    std::vector<std::byte> bytes = read_frame(nic, *frames[taken]);
    rte_pktmbuf_free(frames[taken]);
    nic.stuck_frames = nic.link_is_up ? 0 : nic.stuck_frames + 1;
    if (nic.link_is_up && peer != nullptr) arrive(*peer, std::move(bytes));
  }
  return taken;
}

std::uint16_t fake_receive(void* from, rte_mbuf** frames, std::uint16_t room) {
  auto& queue = *static_cast<FakeNic::Queue*>(from);
  std::uint16_t count = 0;
  for (; count < room && queue.written_back > 0; --queue.written_back, queue.frames.pop_front()) {
    rte_mbuf* const frame = frames[count++] = rte_pktmbuf_alloc(queue.nic->pool);
    const std::vector<std::byte>& bytes = queue.frames.front();
    char* const data = rte_pktmbuf_append(frame, static_cast<std::uint16_t>(bytes.size()));
    REQUIRE(data != nullptr);
    std::memcpy(data, bytes.data(), bytes.size());
  }
  return count;
}

std::string null_device(std::ptrdiff_t slot) { return detail::concat("net_null_fake", slot); }

}  // namespace

FakeDriver FakeDriver::named(std::string_view name) {
  FakeDriver driver{.name = std::string(name)};
  if (name == "net_i40e") {
    driver.vector_offloads = kFastFree;
    driver.writes_back_disabled = false;
  } else if (name == "net_iavf") {
    driver.vector_offloads = kFastFree | (kIavfVectorizesChecksums ? kChecksumOffloads : 0);
    driver.writes_back_at_start = driver.writes_back_once_fired = false;
  } else if (name == "net_ice") {
    driver.vector_offloads = kFastFree | kChecksumOffloads;
    driver.writes_back_once_fired = false;
  } else if (name == "net_ixgbe") {
    driver.vector_offloads = 0;
    driver.has_fast_free = false;
    driver.rules = Rules::kOnlyWithoutMac;
  } else if (name == "net_ena" || name == "net_gve" || name == "net_netvsc") {
    driver.needs_set_mtu = true;
    driver.has_fast_free = name == "net_ena";
    driver.rules = Rules::kNone;
  } else if (name == "net_mana") {
    driver.kernel_driver = "mana";
    driver.needs_set_mtu = driver.needs_power_of_two_queues = true;
    driver.has_fast_free = driver.maps_memory = false;
    driver.rules = Rules::kNone;
  } else if (name == "net_mlx4") {
    driver.kernel_driver = "mlx4_core";
    driver.reports_interface = true;
    driver.has_fast_free = driver.maps_memory = false;
    driver.rules = Rules::kOnlyWithMac;
  }
  return driver;
}

FakeNic::FakeNic(FakeDriver model) : driver(std::move(model)) {
  const auto slot = std::ranges::find(fake_nics, nullptr) - fake_nics.begin();
  pci = {detail::concat("0000:f0:00.", slot), driver.kernel_driver, driver.interface};
  REQUIRE(rte_eal_hotplug_add("vdev", null_device(slot).c_str(), "") == 0);
  REQUIRE(rte_eth_dev_get_port_by_name(null_device(slot).c_str(), &port) == 0);
  rte_eth_dev_info info{};
  REQUIRE(rte_eth_dev_info_get(port, &info) == 0);
  device = info.device;
  fake_nics.at(slot) = this;
}

FakeNic::~FakeNic() {
  CHECK(mappings.empty());
  const auto slot = std::ranges::find(fake_nics, this) - fake_nics.begin();
  fake_nics[slot] = nullptr;
  CHECK(rte_eal_hotplug_remove("vdev", null_device(slot).c_str()) == 0);
}

}  // namespace rpc::dpdk

using namespace rpc;
using namespace rpc::dpdk;

int rte_eth_dev_get_port_by_name(const char* name, std::uint16_t* port_id) {
  const FakeNic* nic = find_nic(name, [](const FakeNic& each) { return each.pci.address; });
  if (nic == nullptr) return REAL(rte_eth_dev_get_port_by_name)(name, port_id);
  *port_id = nic->port;
  return 0;
}

const rte_bus* rte_dev_bus(const rte_device* dev) {
  return nic_of(dev) != nullptr ? rte_bus_find_by_name("pci") : REAL(rte_dev_bus)(dev);
}

int rte_eth_dev_info_get(std::uint16_t port_id, rte_eth_dev_info* dev_info) {
  const int result = REAL(rte_eth_dev_info_get)(port_id, dev_info);
  if (const FakeNic* nic = nic_of(port_id)) {
    const FakeDriver& driver = nic->driver;
    dev_info->driver_name = driver.name.c_str();
    dev_info->if_index = driver.reports_interface ? if_nametoindex(driver.interface.c_str()) : 0;
    dev_info->max_mtu = driver.max_mtu;
    dev_info->max_rx_pktlen = driver.max_mtu + RTE_ETHER_HDR_LEN;
    dev_info->tx_offload_capa =
        kChecksumOffloads | RTE_ETH_TX_OFFLOAD_MULTI_SEGS | (driver.has_fast_free ? kFastFree : 0);
  }
  return result;
}

int rte_eth_dev_configure(std::uint16_t port_id, std::uint16_t nb_rx_queue,
                          std::uint16_t nb_tx_queue, const rte_eth_conf* eth_conf) {
  FakeNic* const nic = nic_of(port_id);
  rte_eth_conf conf = *eth_conf;
  if (nic != nullptr) {
    const FakeDriver& driver = nic->driver;
    if (conf.rxmode.mtu > driver.max_mtu ||
        (!driver.has_fast_free && (conf.txmode.offloads & kFastFree) != 0) ||
        (driver.needs_power_of_two_queues && !std::has_single_bit(nb_rx_queue))) {
      return -EINVAL;
    }
    if (!driver.needs_set_mtu) nic->device_mtu = static_cast<std::uint16_t>(conf.rxmode.mtu);
    nic->queues = std::vector<FakeNic::Queue>(nb_rx_queue);
    nic->conf = std::exchange(conf, {});
  }
  return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, &conf);
}

int rte_eth_dev_set_mtu(std::uint16_t port_id, std::uint16_t mtu) {
  FakeNic* const nic = nic_of(port_id);
  if (nic == nullptr) return REAL(rte_eth_dev_set_mtu)(port_id, mtu);
  // It would change the kernel's interface too.
  CHECK(!nic->driver.reports_interface);
  if (nic->queues.empty() || mtu > nic->driver.max_mtu) return -EINVAL;
  // gve refuses once it has started.
  if (nic->queues.front().nic != nullptr) return -EBUSY;
  nic->device_mtu = mtu;
  nic->was_told_mtu = true;
  return 0;
}

int rte_eth_dev_start(std::uint16_t port_id) {
  FakeNic* const nic = nic_of(port_id);
  if (nic != nullptr && nic->is_held_by_kernel) return -EBUSY;
  const int result = REAL(rte_eth_dev_start)(port_id);
  if (nic == nullptr || result != 0) return result;
  nic->queue_pointers.clear();
  for (FakeNic::Queue& queue : nic->queues) {
    queue.nic = nic;
    if (nic->conf.intr_conf.rxq != 0) {
      queue.writes_back = nic->driver.writes_back_at_start;
      queue.interrupt = net::FileDescriptor(eventfd(0, EFD_CLOEXEC));
    }
    nic->queue_pointers.push_back(&queue);
  }
  auto& operations = rte_eth_fp_ops[port_id];
  operations.rx_pkt_burst = fake_receive;
  operations.tx_pkt_burst = fake_transmit;
  operations.rxq.data = operations.txq.data = nic->queue_pointers.data();
  return 0;
}

int rte_eth_rx_queue_setup(std::uint16_t port_id, std::uint16_t rx_queue_id,
                           std::uint16_t nb_rx_desc, unsigned socket_id,
                           const rte_eth_rxconf* rx_conf, rte_mempool* mb_pool) {
  if (FakeNic* nic = nic_of(port_id)) nic->pool = mb_pool;
  return REAL(rte_eth_rx_queue_setup)(port_id, rx_queue_id, nb_rx_desc, socket_id, rx_conf,
                                      mb_pool);
}

int rte_eth_link_get_nowait(std::uint16_t port_id, rte_eth_link* link) {
  const int result = REAL(rte_eth_link_get_nowait)(port_id, link);
  if (const FakeNic* nic = nic_of(port_id)) link->link_status = nic->link_is_up ? 1 : 0;
  return result;
}

int rte_eth_dev_rx_intr_ctl_q_get_fd(std::uint16_t port_id, std::uint16_t queue_id) {
  const FakeNic* const nic = nic_of(port_id);
  return nic != nullptr ? nic->queues.at(queue_id).interrupt.get()
                        : REAL(rte_eth_dev_rx_intr_ctl_q_get_fd)(port_id, queue_id);
}

int rte_eth_dev_rx_intr_enable(std::uint16_t port_id, std::uint16_t queue_id) {
  FakeNic* const nic = nic_of(port_id);
  if (nic == nullptr) return REAL(rte_eth_dev_rx_intr_enable)(port_id, queue_id);
  FakeNic::Queue& queue = nic->queues.at(queue_id);
  queue.is_armed = queue.writes_back = true;
  queue.written_back = queue.frames.size();
  return 0;
}

int rte_eth_dev_rx_intr_disable(std::uint16_t port_id, std::uint16_t queue_id) {
  FakeNic* const nic = nic_of(port_id);
  if (nic == nullptr) return REAL(rte_eth_dev_rx_intr_disable)(port_id, queue_id);
  FakeNic::Queue& queue = nic->queues.at(queue_id);
  queue.is_armed = false;
  queue.writes_back = nic->driver.writes_back_disabled;
  if (queue.writes_back) queue.written_back = queue.frames.size();
  return 0;
}

int rte_flow_isolate(std::uint16_t port_id, int set, rte_flow_error* error) {
  FakeNic* const nic = nic_of(port_id);
  if (nic == nullptr) return REAL(rte_flow_isolate)(port_id, set, error);
  if (!nic->driver.reports_interface) return fail_with(ENOSYS);
  nic->is_isolated = set != 0;
  return 0;
}

rte_flow* rte_flow_create(std::uint16_t port_id, const rte_flow_attr* attr,
                          const rte_flow_item pattern[], const rte_flow_action actions[],
                          rte_flow_error* error) {
  using enum FakeDriver::Rules;
  FakeNic* const nic = nic_of(port_id);
  if (nic == nullptr) return REAL(rte_flow_create)(port_id, attr, pattern, actions, error);
  const auto* const ethernet = static_cast<const rte_flow_item_eth*>(pattern[0].spec);
  const FakeDriver::Rules rules = nic->driver.rules;
  if (rules == kNone || pattern[1].type != RTE_FLOW_ITEM_TYPE_IPV4 ||
      rules == (ethernet != nullptr ? kOnlyWithoutMac : kOnlyWithMac)) {
    rte_errno = rules == kNone ? ENOSYS : ENOTSUP;
    return nullptr;
  }
  if (rte_ether_addr own{}; ethernet != nullptr && rte_eth_macaddr_get(port_id, &own) == 0) {
    CHECK(std::bit_cast<Mac>(ethernet->hdr.dst_addr) == std::bit_cast<Mac>(own));
    const rte_ether_addr mask =
        static_cast<const rte_flow_item_eth*>(pattern[0].mask)->hdr.dst_addr;
    CHECK(rte_is_broadcast_ether_addr(&mask) != 0);
  }
  nic->rules.push_back({{static_cast<const rte_flow_item_ipv4*>(pattern[1].spec)->hdr.dst_addr,
                         static_cast<const rte_flow_item_udp*>(pattern[2].spec)->hdr.dst_port},
                        static_cast<const rte_flow_action_queue*>(actions[0].conf)->index});
  return reinterpret_cast<rte_flow*>(&nic->rules.back());
}

int rte_flow_destroy(std::uint16_t port_id, rte_flow* flow, rte_flow_error* error) {
  FakeNic* const nic = nic_of(port_id);
  if (nic == nullptr) return REAL(rte_flow_destroy)(port_id, flow, error);
  nic->rules.remove_if([flow](const auto& rule) { return &rule == static_cast<void*>(flow); });
  return 0;
}

int rte_dev_dma_map(rte_device* dev, void* addr, std::uint64_t iova, std::size_t len) {
  constexpr std::size_t kVfioMappings = 256;
  FakeNic* const nic = nic_of(dev);
  if (nic == nullptr) return REAL(rte_dev_dma_map)(dev, addr, iova, len);
  if (rte_mem_virt2memseg_list(addr) == nullptr) return fail_with(EINVAL);
  if (!nic->driver.maps_memory) return fail_with(ENOTSUP);
  if (nic->mappings.size() == kVfioMappings) return fail_with(ENOMEM);
  nic->mappings[static_cast<std::byte*>(addr)] = len;
  return 0;
}

int rte_dev_dma_unmap(rte_device* dev, void* addr, std::uint64_t iova, std::size_t len) {
  FakeNic* const nic = nic_of(dev);
  if (nic == nullptr) return REAL(rte_dev_dma_unmap)(dev, addr, iova, len);
  if (rte_mem_virt2memseg_list(addr) == nullptr) return fail_with(EINVAL);
  return nic->mappings.erase(static_cast<std::byte*>(addr)) == 1 ? 0 : fail_with(EINVAL);
}

#undef REAL
