#include "lib/net/interfaces.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "lib/base/file_descriptor.h"

namespace rpc::net {
namespace {

FileDescriptor socket_for_ioctl() {
  return FileDescriptor(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

bool interface_ioctl(const std::string& interface, unsigned command, ifreq& request) {
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(socket_for_ioctl().get(), command, &request) == 0;
}

void add_if_up(std::vector<HostAddress>& addresses, std::string_view label, const sockaddr* address,
               unsigned flags) {
  const int family = address != nullptr ? address->sa_family : AF_UNSPEC;
  if ((family != AF_INET && family != AF_INET6) || (flags & IFF_UP) == 0) return;
  KernelAddress kernel{};
  std::memcpy(&kernel, address, family == AF_INET ? sizeof(kernel.ipv4) : sizeof(kernel.ipv6));
  // IFF_LOWER_UP, which <net/if.h> lacks. IFF_RUNNING can lag behind it by up to a second.
  constexpr unsigned kLowerUp = 1U << 16;
  // An IPv4 alias is listed as eth0:1.
  addresses.push_back({.interface = std::string(label.substr(0, label.find(':'))),
                       .address = SocketAddress::from_kernel(kernel),
                       .has_carrier = (flags & (IFF_RUNNING | kLowerUp)) != 0});
}

}  // namespace

std::vector<HostAddress> host_addresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return ipv4_addresses(socket_for_ioctl().get());
  std::vector<HostAddress> addresses;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    add_if_up(addresses, entry->ifa_name, entry->ifa_addr, entry->ifa_flags);
  }
  freeifaddrs(list);
  return addresses;
}

std::vector<HostAddress> ipv4_addresses(int socket) {
  // With no buffer, SIOCGIFCONF returns the size that it needs.
  ifconf list{};
  if (ioctl(socket, SIOCGIFCONF, &list) != 0) return {};
  std::vector<ifreq> entries(list.ifc_len / sizeof(ifreq));
  list.ifc_req = entries.data();
  if (entries.empty() || ioctl(socket, SIOCGIFCONF, &list) != 0) return {};
  std::vector<HostAddress> addresses;
  for (const ifreq& entry : std::span(entries).first(list.ifc_len / sizeof(ifreq))) {
    ifreq state = entry;
    if (ioctl(socket, SIOCGIFFLAGS, &state) != 0) continue;
    add_if_up(addresses, entry.ifr_name, &entry.ifr_addr,
              static_cast<std::uint16_t>(state.ifr_flags));
  }
  return addresses;
}

std::optional<std::uint32_t> interface_mtu(const std::string& interface) {
  ifreq request{};
  if (!interface_ioctl(interface, SIOCGIFMTU, request) || request.ifr_mtu <= 0) return std::nullopt;
  return request.ifr_mtu;
}

std::string interface_driver(const std::string& interface) {
  ethtool_drvinfo info{};
  info.cmd = ETHTOOL_GDRVINFO;
  ifreq request{};
  request.ifr_data = reinterpret_cast<char*>(&info);
  return interface_ioctl(interface, SIOCETHTOOL, request) ? info.driver : "";
}

}  // namespace rpc::net
