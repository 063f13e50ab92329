#include "lib/net/socket_address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include "lib/net/host_port.h"

namespace rpc::net {

std::optional<SocketAddress> SocketAddress::from_numeric(std::string_view host,
                                                         std::uint16_t port) {
  if (host.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string text(host);
  if (in_addr ipv4{}; inet_pton(AF_INET, text.c_str(), &ipv4) == 1) return from_ipv4(ipv4, port);
  if (text.find(':') == std::string::npos) return std::nullopt;

  // Unlike inet_pton, getaddrinfo parses scopes. With AI_NUMERICHOST it does not block.
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  hints.ai_family = AF_INET6;
  addrinfo* found = nullptr;
  if (getaddrinfo(text.c_str(), nullptr, &hints, &found) != 0) return std::nullopt;
  KernelAddress kernel{};
  std::memcpy(&kernel, found->ai_addr, sizeof(kernel.ipv6));
  freeaddrinfo(found);
  kernel.ipv6.sin6_port = htons(port);
  return from_kernel(kernel);
}

bool SocketAddress::is_wildcard() const {
  return is_ipv4() ? ipv4().s_addr == INADDR_ANY : ip == decltype(ip){};
}

bool SocketAddress::is_loopback() const {
  if (is_ipv4()) return ip[kIpv4Offset] == IN_LOOPBACKNET;
  return std::memcmp(ip.data(), &in6addr_loopback, ip.size()) == 0;
}

std::string SocketAddress::host() const {
  KernelAddress kernel{};
  const socklen_t length = to_kernel(kernel);
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(&kernel.any, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::string to_string(const SocketAddress& address) {
  return to_string(HostPort{address.host(), address.port});
}

}  // namespace rpc::net
