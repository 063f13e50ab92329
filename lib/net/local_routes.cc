#include "lib/net/local_routes.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "lib/net/interfaces.h"

namespace rpc::net {
namespace {

// An RTM_GETROUTE request, or the start of its reply.
struct RouteMessage {
  void add(std::uint16_t type, std::span<const std::byte> value) {
    const rtattr attribute{.rta_len = static_cast<std::uint16_t>(RTA_LENGTH(value.size())),
                           .rta_type = type};
    std::byte* const end = &attributes[header.nlmsg_len - offsetof(RouteMessage, attributes)];
    std::memcpy(end, &attribute, sizeof(attribute));
    std::memcpy(end + sizeof(attribute), value.data(), value.size());
    header.nlmsg_len += attribute.rta_len;
  }

  /// Returns the length of the address in bits.
  std::uint8_t add(std::uint16_t type, const SocketAddress& address) {
    add(type, address.ip_bytes());
    return static_cast<std::uint8_t>(address.ip_bytes().size() * 8);
  }

  /// Empty if there is no such attribute.
  std::span<const std::byte> find(std::uint16_t type) const {
    const std::size_t end =
        std::min(header.nlmsg_len - offsetof(RouteMessage, attributes), attributes.size());
    rtattr attribute{};
    for (std::size_t at = 0; at + sizeof(attribute) <= end; at += RTA_ALIGN(attribute.rta_len)) {
      std::memcpy(&attribute, &attributes[at], sizeof(attribute));
      if (attribute.rta_len < sizeof(attribute) || at + attribute.rta_len > end) break;
      if (attribute.rta_type == type) {
        return std::span(attributes).subspan(at, attribute.rta_len).subspan(sizeof(attribute));
      }
    }
    return {};
  }

  nlmsghdr header{};
  rtmsg route{};
  std::array<std::byte, 512> attributes{};
};

RouteMessage route_query(const SocketAddress& source, const SocketAddress& destination,
                         std::uint32_t interface) {
  RouteMessage query;
  query.header.nlmsg_len = offsetof(RouteMessage, attributes);
  query.header.nlmsg_type = RTM_GETROUTE;
  query.header.nlmsg_flags = NLM_F_REQUEST;
  query.route.rtm_family = destination.is_ipv4() ? AF_INET : AF_INET6;
  query.route.rtm_dst_len = query.add(RTA_DST, destination);
  if (interface != 0) query.add(RTA_OIF, std::as_bytes(std::span(&interface, 1)));
  // Given a source, IPv6 treats the interface as only a preference, unlike a bound socket.
  if (!source.is_wildcard() && source.is_ipv4() == destination.is_ipv4() &&
      (source.is_ipv4() || interface == 0)) {
    query.route.rtm_src_len = query.add(RTA_SRC, source);
  }
  return query;
}

std::optional<RouteMessage> query_route(const FileDescriptor& netlink, const SocketAddress& source,
                                        const SocketAddress& destination, std::uint32_t device) {
  RouteMessage message =
      route_query(source, destination, destination.scope_id != 0 ? destination.scope_id : device);
  // The kernel queues its one reply before `send` returns. A longer reply is truncated.
  if (!netlink || send(netlink.get(), &message, message.header.nlmsg_len, 0) < 0 ||
      recv(netlink.get(), &message, sizeof(message), 0) <= 0 ||
      message.header.nlmsg_type != RTM_NEWROUTE) {
    return std::nullopt;
  }
  return message;
}

bool is_local(const std::optional<RouteMessage>& answer) {
  return answer && answer->route.rtm_type == RTN_LOCAL;
}

bool is_loopback_up(int socket) {
  ifreq request{};
  std::string_view("lo").copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(socket, SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_UP) != 0;
}

}  // namespace

LocalRoutes::LocalRoutes(const SocketAddress& source, const std::string& device)
    : netlink_(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE)),
      source_(source),
      device_index_(device.empty() ? 0 : if_nametoindex(device.c_str())) {
  if (!device.empty() && device_index_ == 0) {
    netlink_.reset();
    return;
  }
  FileDescriptor plain(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool has_loopback = is_loopback_up(plain ? plain.get() : netlink_.get());
  reaches_loopback_ = has_loopback && (device.empty() || device == "lo");
  const SocketAddress loopback = SocketAddress::from_ipv4({htonl(INADDR_LOOPBACK)}, 0);
  if (!netlink_ || (has_loopback && !is_local(query_route(netlink_, {}, loopback, 0)))) {
    netlink_.reset();
    ioctl_socket_ = std::move(plain);
  }
}

bool LocalRoutes::contains(const SocketAddress& destination) {
  // The kernel delivers a datagram for the wildcard address to loopback.
  if (reaches_loopback_ && (destination.is_loopback() || destination.is_wildcard())) return true;
  if (netlink_) return is_local(query_route(netlink_, source_, destination, device_index_));
  return std::ranges::any_of(ipv4_addresses(ioctl_socket_.get()), [&](const HostAddress& host) {
    return host.address.ip == destination.ip &&
           (device_index_ == 0 || if_nametoindex(host.interface.c_str()) == device_index_);
  });
}

std::optional<SocketAddress> LocalRoutes::source_for(const SocketAddress& destination) {
  const auto answer = query_route(netlink_, source_, destination, device_index_);
  if (!answer) return std::nullopt;
  const std::span<const std::byte> ip = answer->find(RTA_PREFSRC);
  if (ip.size() != destination.ip_bytes().size()) return std::nullopt;
  SocketAddress source{.ip = destination.ip};
  std::memcpy(&source.ip[source.ip.size() - ip.size()], ip.data(), ip.size());
  return source;
}

}  // namespace rpc::net
