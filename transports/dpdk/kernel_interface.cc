#include "transports/dpdk/kernel_interface.h"

#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <bit>

#include "lib/net/system_error.h"

namespace rpc::dpdk {
namespace {

sockaddr to_sockaddr(const Address& address) {
  return std::bit_cast<sockaddr>(sockaddr_in{AF_INET, address.port, {address.ip}, {}});
}

net::FileDescriptor udp_socket() {
  return net::FileDescriptor(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

}  // namespace

KernelInterface::KernelInterface(std::string name) : name_(std::move(name)), socket_(udp_socket()) {
  setsockopt(socket_.get(), SOL_SOCKET, SO_BINDTODEVICE, name_.data(), name_.size());
}

std::optional<ifreq> KernelInterface::interface_ioctl(unsigned long request, ifreq argument) const {
  name_.copy(argument.ifr_name, sizeof(argument.ifr_name) - 1);
  return ioctl(socket_.get(), request, &argument) == 0 ? std::optional(argument) : std::nullopt;
}

std::optional<int> KernelInterface::mtu() const {
  const std::optional<ifreq> answer = interface_ioctl(SIOCGIFMTU);
  return answer ? std::optional(answer->ifr_mtu) : std::nullopt;
}

bool KernelInterface::set_mtu(int mtu) const {
  ifreq argument{};
  argument.ifr_mtu = mtu;
  return interface_ioctl(SIOCSIFMTU, argument).has_value();
}

Ip KernelInterface::ip() const {
  const std::optional<ifreq> answer = interface_ioctl(SIOCGIFADDR);
  return answer ? std::bit_cast<sockaddr_in>(answer->ifr_addr).sin_addr.s_addr : 0;
}

absl::StatusOr<net::FileDescriptor> KernelInterface::reserve(Address& address) const {
  net::FileDescriptor holder = udp_socket();
  sockaddr local = to_sockaddr(address);
  socklen_t length = sizeof(local);
  if (holder.get() < 0 || bind(holder.get(), &local, length) != 0 ||
      getsockname(holder.get(), &local, &length) != 0) {
    const int error = errno;
    return net::system_error(
        error, detail::concat("cannot take ", to_string(address), " from the kernel"),
        error == EADDRNOTAVAIL
            ? detail::concat("the kernel answers ARP on an isolated port, so run `sudo ip address ",
                             "add ", format_ip(address.ip), "/24 dev ", name_, "`")
            : "choose another port");
  }
  address.port = std::bit_cast<sockaddr_in>(local).sin_port;
  return holder;
}

std::optional<Mac> KernelInterface::neighbor(Ip ip) const {
  arpreq entry{};
  entry.arp_pa = to_sockaddr({.ip = ip});
  name_.copy(entry.arp_dev, sizeof(entry.arp_dev) - 1);
  if (ioctl(socket_.get(), SIOCGARP, &entry) != 0 || (entry.arp_flags & ATF_COM) == 0) return {};
  Mac mac{};
  std::memcpy(mac.data(), entry.arp_ha.sa_data, mac.size());
  return mac;
}

void KernelInterface::solicit(Ip ip) const {
  constexpr rte_be16_t kDiscardPort = RTE_BE16(9);
  const sockaddr target = to_sockaddr({ip, kDiscardPort});
  sendto(socket_.get(), nullptr, 0, MSG_DONTROUTE, &target, sizeof(target));
}

}  // namespace rpc::dpdk
