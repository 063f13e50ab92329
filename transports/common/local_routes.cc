#include "transports/common/local_routes.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <array>
#include <cstddef>
#include <span>

namespace rpc::net {
namespace {

// A question about a route, or the start of its answer.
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

  nlmsghdr header{};
  rtmsg route{};
  /// Room for two addresses and an interface.
  std::array<std::byte, 3 * RTA_SPACE(sizeof(in6_addr))> attributes{};
};

RouteMessage route_question(const SocketAddress& source, const SocketAddress& destination,
                            std::uint32_t interface) {
  RouteMessage question;
  question.header.nlmsg_len = offsetof(RouteMessage, attributes);
  question.header.nlmsg_type = RTM_GETROUTE;
  question.header.nlmsg_flags = NLM_F_REQUEST;
  question.route.rtm_family = destination.is_ipv4() ? AF_INET : AF_INET6;
  question.route.rtm_dst_len = question.add(RTA_DST, destination);
  if (interface != 0) question.add(RTA_OIF, std::as_bytes(std::span(&interface, 1)));
  // Given a source, IPv6 takes the interface as a mere preference, which a bound socket does not.
  if (!source.is_wildcard() && source.is_ipv4() == destination.is_ipv4() &&
      (source.is_ipv4() || interface == 0)) {
    question.route.rtm_src_len = question.add(RTA_SRC, source);
  }
  return question;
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
      device_index_(device.empty() ? 0 : if_nametoindex(device.c_str())),
      reaches_loopback_(device.empty() && is_loopback_up(netlink_.get())) {
  if (!device.empty() && device_index_ == 0) netlink_.reset();
}

bool LocalRoutes::contains(const SocketAddress& destination) {
  // The kernel sends to loopback what is addressed to the wildcard.
  if (reaches_loopback_ && (destination.is_loopback() || destination.is_wildcard())) return true;

  const RouteMessage question = route_question(
      source_, destination, destination.scope_id != 0 ? destination.scope_id : device_index_);
  if (send(netlink_.get(), &question, question.header.nlmsg_len, 0) < 0) return false;
  // The kernel queues its one answer before `send` returns. What does not fit here is discarded.
  RouteMessage answer;
  return recv(netlink_.get(), &answer, sizeof(answer), 0) > 0 &&
         answer.header.nlmsg_type == RTM_NEWROUTE && answer.route.rtm_type == RTN_LOCAL;
}

}  // namespace rpc::net
