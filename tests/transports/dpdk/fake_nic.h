// A double of a PCI NIC and its driver. It stands on net_null, and takes the place of those ethdev
// functions in which drivers differ. For every other port they pass through to DPDK.
#pragma once

#include <rte_ethdev.h>
#include <rte_flow.h>

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/file_descriptor.h"
#include "transports/dpdk/frame.h"
#include "transports/dpdk/pci.h"

namespace rpc::dpdk {

/// What a driver does, as its source in DPDK 22.11 and 24.11 has it.
struct FakeDriver {
  enum class Rules : std::uint8_t { kNone, kAny, kOnlyWithMac, kOnlyWithoutMac };

  /// `name` is DPDK's, as in net_i40e. One that is not known has no peculiarities.
  static FakeDriver named(std::string_view name);

  std::string name;
  std::string kernel_driver = "vfio-pci";
  /// The kernel's interface, and whether the driver reports it as `if_index`.
  std::string interface = {};
  bool reports_interface = false;
  std::uint16_t max_mtu = 9000;
  /// Whether the device keeps to standard frames until `rte_eth_dev_set_mtu`.
  bool needs_set_mtu = false;
  bool needs_power_of_two_queues = false;
  Rules rules = Rules::kAny;
  bool maps_memory = true;
  bool has_fast_free = true;
  /// The offloads that its vectorized transmit function allows, if it has one.
  std::optional<std::uint64_t> vector_offloads = {};
  /// With receive interrupts, whether a lone frame is reported after the start, after the
  /// interrupt has fired, and after it is disabled. If not, frames show four at a time.
  bool writes_back_at_start = true;
  bool writes_back_once_fired = true;
  bool writes_back_disabled = true;
};

/// The two that exist at a time share a wire, on which a frame arrives within its send. The EAL
/// must be running.
struct FakeNic {
  struct Queue {
    FakeNic* nic = nullptr;
    std::deque<std::vector<std::byte>> frames = {};
    /// How many of `frames` the driver can see.
    std::size_t written_back = 0;
    bool writes_back = true;
    bool is_armed = false;
    net::FileDescriptor interrupt = {};
  };
  struct Rule {
    Address destination;
    std::uint16_t queue = 0;
  };

  explicit FakeNic(FakeDriver model);
  FakeNic(const FakeNic&) = delete;
  FakeNic& operator=(const FakeNic&) = delete;
  ~FakeNic();

  bool uses_vector_transmit() const {
    return driver.vector_offloads && (conf.txmode.offloads & ~*driver.vector_offloads) == 0;
  }

  // A test may change these.

  FakeDriver driver;
  bool link_is_up = true;
  /// mana starts only while the kernel does not use its port.
  bool is_held_by_kernel = false;

  // These are the double's own.

  PciDevice pci;
  std::uint16_t port = 0;
  rte_device* device = nullptr;
  rte_eth_conf conf{};
  std::uint16_t device_mtu = RTE_ETHER_MTU;
  bool was_told_mtu = false;
  bool is_isolated = false;
  rte_mempool* pool = nullptr;
  std::vector<Queue> queues;
  std::vector<void*> queue_pointers;
  std::list<Rule> rules;
  /// The sizes of the ranges that the device can read, by their starts.
  std::map<const std::byte*, std::size_t> mappings;
  /// Frames that were sent while the link was down.
  std::size_t stuck_frames = 0;
  std::size_t frames_for_kernel = 0;
};

}  // namespace rpc::dpdk
