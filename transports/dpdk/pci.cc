#include "transports/dpdk/pci.h"

#include "lib/base/text.h"
#include "lib/diagnostics/sysfs.h"

namespace rpc::dpdk {
namespace {

std::string interface_of(const std::string& device_path) {
  std::vector<std::string> names = detail::list_directory(device_path + "/net");
  // A virtio NIC keeps its interface one level down.
  for (const std::string& child : detail::list_directory(device_path)) {
    if (names.empty() && child.starts_with("virtio")) {
      names = detail::list_directory(detail::concat(device_path, "/", child, "/net"));
    }
  }
  return names.empty() ? "" : names.front();
}

std::string bind_command(const PciDevice& device) {
  return "sudo modprobe vfio-pci && sudo dpdk-devbind.py --bind vfio-pci " + device.address;
}

}  // namespace

bool PciDevice::is_on_uio() const {
  return kernel_driver == "uio_pci_generic" || kernel_driver == "igb_uio";
}

bool PciDevice::is_shared_with_kernel() const {
  return kernel_driver == "mlx5_core" || kernel_driver == "mlx4_core";
}

absl::Status PciDevice::check_usable() const {
  if (is_dedicated() || is_bifurcated()) return absl::OkStatus();
  return absl::FailedPreconditionError(detail::concat(
      "the device ", address, " is bound to ", kernel_driver.empty() ? "no driver" : kernel_driver,
      ", so DPDK cannot use it; run `", bind_command(*this), "`",
      interface.empty() ? "" : ", which takes " + interface + " from the kernel"));
}

DeviceSurvey PciDevice::survey() const {
  DeviceSurvey device = interface.empty() ? DeviceSurvey{} : detail::survey_interface(interface);
  device.name = address;
  if (interface.empty() && numa_node >= 0) {
    device.facts.push_back({"numa_node", std::int64_t{numa_node}});
  }
  std::erase_if(device.facts, [](const Fact& fact) { return fact.name == "driver"; });
  if (!kernel_driver.empty()) device.facts.push_back({"kernel_driver", kernel_driver});
  const bool usable = check_usable().ok();
  device.facts.push_back({"usable", usable});
  if (!usable) device.facts.push_back({"fix", bind_command(*this)});
  return device;
}

std::vector<PciDevice> list_pci_devices(const std::string& root) {
  const std::string folder = root + "/sys/bus/pci/devices/";
  std::vector<PciDevice> devices;
  for (const std::string& address : detail::list_directory(folder)) {
    const std::string path = folder + address;
    const bool is_network = detail::read_line(path + "/class").value_or("").starts_with("0x02");
    if (!is_network) continue;
    devices.push_back(
        {.address = address,
         .kernel_driver = detail::read_link_name(path + "/driver").value_or(""),
         .interface = interface_of(path),
         .numa_node = static_cast<int>(detail::read_integer(path + "/numa_node").value_or(-1))});
  }
  return devices;
}

}  // namespace rpc::dpdk
