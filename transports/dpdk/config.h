// One endpoint's DPDK settings, parsed and validated.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "librpc/settings.h"
#include "transports/dpdk/arp.h"
#include "transports/dpdk/devargs.h"
#include "transports/dpdk/pci.h"
#include "transports/dpdk/settings.h"

namespace rpc::dpdk {

/// The device that links the processes of this machine: see memif/local_network.h.
inline constexpr std::string_view kLocalDevice = "memif";

/// Optional fields that are unset get their values once the device is open.
struct Config {
  /// Reads the settings, and checks them against the machine's PCI devices.
  static absl::StatusOr<Config> read(std::string_view address, Settings& settings,
                                     std::span<const PciDevice> pci_devices);

  bool is_local() const { return device.name() == kLocalDevice; }
  std::uint16_t mtu_or_default() const { return mtu.value_or(RTE_ETHER_MTU); }

  Devargs device;
  std::optional<PciDevice> pci;
  std::vector<std::string> eal_arguments;
  /// The IP address or the port is 0 if it was not given.
  Address address;
  Subnet subnet;
  std::optional<std::uint16_t> mtu;
  std::optional<bool> isolate;
  std::optional<bool> zero_copy;
  bool offloads_checksums = true;
  std::uint16_t queues = 1;
  std::uint16_t descriptors = 0;
  bool rx_interrupts = false;
  Duration link_wait{};
};

/// Lists the values that `device` can take on this machine, for the end of an error message.
std::string device_choices(std::span<const PciDevice> pci_devices);

}  // namespace rpc::dpdk
