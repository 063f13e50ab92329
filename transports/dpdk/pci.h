// The machine's PCI network devices, read from /sys without starting DPDK.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "librpc/diagnostics.h"

namespace rpc::dpdk {

struct PciDevice {
  std::string address;
  /// Empty if the device is bound to no driver.
  std::string kernel_driver = {};
  /// The name of the device's kernel interface, if it has one.
  std::string interface = {};
  int numa_node = -1;

  bool is_on_uio() const;
  /// Whether it was taken from the kernel for DPDK.
  bool is_dedicated() const { return kernel_driver == "vfio-pci" || is_on_uio(); }
  /// Whether DPDK and the kernel can both have traffic on it at once.
  bool is_shared_with_kernel() const;
  /// Whether its PMD works through the kernel driver, which must therefore stay bound.
  bool is_bifurcated() const { return is_shared_with_kernel() || kernel_driver == "mana"; }

  /// Returns OK if DPDK can use the device, or else an error with the command that binds it.
  absl::Status check_usable() const;
  DeviceSurvey survey() const;
};

/// `root` is empty except in tests.
std::vector<PciDevice> list_pci_devices(const std::string& root = "");

}  // namespace rpc::dpdk
