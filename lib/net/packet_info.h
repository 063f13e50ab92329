// Lets a wildcard socket reply from the address to which the request was sent. Otherwise the kernel
// picks the source by its route, and a firewall or NAT may not recognize the datagram as a reply.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstddef>
#include <cstring>
#include <optional>

#include "lib/net/datagram_socket.h"

namespace rpc::net {

/// The space for an IP_PKTINFO or IPV6_PKTINFO control message.
inline constexpr std::size_t kPacketInfoBytes = CMSG_SPACE(sizeof(in6_pktinfo));

template <typename T>
T control_value(const cmsghdr* control) {
  T value;
  std::memcpy(&value, CMSG_DATA(control), sizeof(value));
  return value;
}

/// `msg_control` must have room beyond `msg_controllen`.
template <typename T>
void append_control(msghdr& header, int level, int type, const T& value) {
  auto* const control = reinterpret_cast<cmsghdr*>(static_cast<std::byte*>(header.msg_control) +
                                                   header.msg_controllen);
  control->cmsg_level = level;
  control->cmsg_type = type;
  control->cmsg_len = CMSG_LEN(sizeof(value));
  std::memcpy(CMSG_DATA(control), &value, sizeof(value));
  header.msg_controllen += CMSG_SPACE(sizeof(value));
}

/// Enables `destination_of` on a wildcard socket. If the kernel refuses, that returns nullopt.
inline void enable_packet_info(const DatagramSocket& socket) {
  if (!socket.local.is_wildcard()) return;
  const int on = 1;
  // IPv6's option covers the socket's IPv4 datagrams too.
  const bool is_ipv4 = socket.family == Family::kIpv4;
  setsockopt(socket.fd.get(), is_ipv4 ? int{IPPROTO_IP} : int{IPPROTO_IPV6},
             is_ipv4 ? IP_PKTINFO : IPV6_RECVPKTINFO, &on, sizeof(on));
}

/// The address to which a received message was sent, without the port.
inline std::optional<SocketAddress> destination_of(msghdr header) {
  for (cmsghdr* control = CMSG_FIRSTHDR(&header); control != nullptr;
       control = CMSG_NXTHDR(&header, control)) {
    if (control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_PKTINFO) {
      return SocketAddress::from_ipv4(control_value<in_pktinfo>(control).ipi_addr, 0);
    }
    if (control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
      const auto info = control_value<in6_pktinfo>(control);
      SocketAddress address;
      std::memcpy(address.ip.data(), &info.ipi6_addr, address.ip.size());
      if (IN6_IS_ADDR_LINKLOCAL(&info.ipi6_addr)) address.scope_id = info.ipi6_ifindex;
      return address;
    }
  }
  return std::nullopt;
}

/// Sets a message's source address. The routing table still chooses the interface.
inline void append_source(msghdr& header, const SocketAddress& source) {
  if (source.is_ipv4()) {
    in_pktinfo info{};
    info.ipi_spec_dst = source.ipv4();
    return append_control(header, IPPROTO_IP, IP_PKTINFO, info);
  }
  in6_pktinfo info{};
  std::memcpy(&info.ipi6_addr, source.ip.data(), source.ip.size());
  info.ipi6_ifindex = source.scope_id;
  append_control(header, IPPROTO_IPV6, IPV6_PKTINFO, info);
}

}  // namespace rpc::net
