#include "transports/dpdk/config.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <net/if.h>

#include <algorithm>
#include <bit>

#include "lib/base/text.h"
#include "lib/net/resolver.h"
#include "librpc/transport.h"

namespace rpc::dpdk {
namespace {

using detail::concat;

std::optional<Ip> parse_ip(std::string_view text) {
  const auto address = net::SocketAddress::from_numeric(text, 0);
  return address && address->is_ipv4() ? std::optional(address->ipv4().s_addr) : std::nullopt;
}

absl::Status read_subnet(Config& config, Settings& settings) {
  const std::string gateway = settings.text(setting::kGateway);
  if (!gateway.empty() && !parse_ip(gateway)) {
    return absl::InvalidArgumentError(
        concat("dpdk_gateway must be an IPv4 address, not '", gateway, "'"));
  }
  config.subnet.gateway = parse_ip(gateway).value_or(0);

  const std::string own = settings.text(setting::kIp);
  const std::size_t slash = own.find('/');
  const std::optional<Ip> ip = parse_ip(own.substr(0, slash));
  unsigned prefix = gateway.empty() ? 0 : 24;
  if ((!own.empty() && !ip) ||
      (slash != std::string::npos &&
       (!absl::SimpleAtoi(own.substr(slash + 1), &prefix) || prefix > 32))) {
    return absl::InvalidArgumentError(
        concat("dpdk_ip must be like 10.0.0.2 or 10.0.0.2/24, not '", own, "'"));
  }
  config.address.ip = ip.value_or(0);
  config.subnet.mask = rte_cpu_to_be_32(static_cast<std::uint32_t>(~0ULL << (32 - prefix)));
  return absl::OkStatus();
}

absl::Status read_address(Config& config, std::string_view text) {
  const absl::StatusOr<net::HostPort> local = net::parse_local_address(text);
  if (!local.ok()) return local.status();
  config.address.port = rte_cpu_to_be_16(local->port);
  if (local->host.empty()) return absl::OkStatus();
  const auto resolved = net::resolve_blocking(*local, net::Family::kIpv4);
  if (!resolved.ok()) return resolved.status();
  if (!resolved->is_wildcard()) config.address.ip = resolved->ipv4().s_addr;
  return absl::OkStatus();
}

// A NIC is the default only for a non-loopback address, and only if it alone is bound to DPDK.
absl::StatusOr<std::string> default_device(Ip ip, std::span<const PciDevice> pci_devices) {
  if (ip == 0 || is_loopback(ip)) return std::string(kLocalDevice);
  if (std::ranges::count_if(pci_devices, &PciDevice::is_dedicated) == 1) {
    return std::ranges::find_if(pci_devices, &PciDevice::is_dedicated)->address;
  }
  return absl::InvalidArgumentError(concat("dpdk cannot tell which device has the address ",
                                           format_ip(ip), "; ", device_choices(pci_devices)));
}

absl::Status find_device(Config& config, std::span<const PciDevice> pci_devices) {
  const std::string name = config.device.name();
  const auto pci = std::ranges::find_if(pci_devices, [&](const PciDevice& device) {
    return !name.empty() && (device.address == name || device.interface == name);
  });
  if (pci != pci_devices.end()) {
    config.pci = *pci;
    config.device.rename(pci->address);
    return pci->check_usable();
  }
  if (if_nametoindex(name.c_str()) != 0) {
    return absl::InvalidArgumentError(concat("the interface ", name,
                                             " is not a PCI device; use it ",
                                             "through device=net_af_packet0,iface=", name));
  }
  if (config.device.is_pci() || name.empty()) {
    return absl::NotFoundError(
        concat("there is no network device '", name, "'; ", device_choices(pci_devices)));
  }
  if (config.is_local() && config.device.has_arguments()) {
    return absl::InvalidArgumentError(
        "the device memif takes no arguments; for one link of your own, use net_memif0,role=...");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> Config::read(std::string_view address, Settings& settings,
                                    std::span<const PciDevice> pci_devices) {
  Config config;
  if (absl::Status status = read_subnet(config, settings); !status.ok()) return status;
  if (absl::Status status = read_address(config, address); !status.ok()) return status;

  absl::StatusOr<std::string> device = std::string();
  if (!settings.is_given(kDeviceSetting)) device = default_device(config.address.ip, pci_devices);
  if (!device.ok()) return device.status();
  config.device = Devargs(settings.text(kDeviceSetting, *device));
  if (absl::Status status = find_device(config, pci_devices); !status.ok()) return status;
  if (config.is_local() && config.address.ip == 0) config.address.ip = RTE_BE32(INADDR_LOOPBACK);

  if (settings.is_given(kMtuSetting)) {
    // The smallest datagram that the protocol accepts, and the largest jumbo frame of any NIC.
    constexpr std::int64_t kMinMtu = 256 + kIpAndUdpBytes;
    constexpr std::int64_t kMaxMtu = 16110;
    const std::int64_t mtu = settings.integer(kMtuSetting);
    if (mtu < kMinMtu || mtu > kMaxMtu) {
      return absl::InvalidArgumentError(
          concat("mtu must be from ", kMinMtu, " to ", kMaxMtu, " on dpdk, not ", mtu));
    }
    config.mtu = static_cast<std::uint16_t>(mtu);
  }
  if (settings.is_given(setting::kIsolate)) config.isolate = settings.flag(setting::kIsolate);
  if (settings.is_given(setting::kZeroCopyBytes)) {
    config.zero_copy = settings.integer(setting::kZeroCopyBytes) > 0;
  }
  if (settings.is_given(setting::kChecksum)) {
    config.offloads_checksums = settings.text(setting::kChecksum) == "offload";
  }
  config.eal_arguments = absl::StrSplit(settings.text(setting::kEalArgs),
                                        absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty());
  config.queues = static_cast<std::uint16_t>(settings.integer(setting::kQueues));
  // A memif ring cycles through all its buffers, so only a short one stays in the CPU cache.
  const bool is_memif = config.is_local() || config.device.name().starts_with("net_memif");
  config.descriptors = std::bit_ceil(
      static_cast<std::uint16_t>(settings.integer(setting::kDescriptors, is_memif ? 256 : 1024)));
  config.rx_interrupts = settings.flag(setting::kRxInterrupts);
  config.link_wait = std::chrono::milliseconds(settings.integer(setting::kLinkWaitMs));
  return config;
}

std::string device_choices(std::span<const PciDevice> pci_devices) {
  std::string text = "set device to ";
  for (const PciDevice& device : pci_devices) {
    text += concat(device.address, " (", device.interface, device.interface.empty() ? "" : ", ",
                   device.check_usable().ok() ? "ready" : "not bound to vfio-pci", "), ");
  }
  return concat(
      text, kLocalDevice,
      " (between processes of this machine), or a vdev such as net_af_packet0,iface=NAME");
}

}  // namespace rpc::dpdk
