// An IP address and a port, as a plain value.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace rpc::net {

/// The address types of the socket API.
union KernelAddress {
  sockaddr_in6 ipv6;
  sockaddr_in ipv4;
  sockaddr any;
};

/// It has no padding, so it can be stored in a `Route`.
struct SocketAddress {
  /// In network order. IPv4 is kept in its mapped form, ::ffff:a.b.c.d.
  std::array<std::uint8_t, 16> ip{};
  /// The interface of an IPv6 link-local address.
  std::uint32_t scope_id = 0;
  /// In host order.
  std::uint16_t port = 0;
  std::uint16_t reserved = 0;

  /// Returns nullopt unless `host` is `a.b.c.d`, or IPv6 without brackets and with an optional
  /// `%interface`.
  static std::optional<SocketAddress> from_numeric(std::string_view host, std::uint16_t port);

  static SocketAddress from_ipv4(in_addr ipv4, std::uint16_t port) {
    SocketAddress address{.ip = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, .port = port};
    std::memcpy(&address.ip[kIpv4Offset], &ipv4, sizeof(ipv4));
    return address;
  }

  /// `kernel` must be of the family AF_INET or AF_INET6.
  static SocketAddress from_kernel(const KernelAddress& kernel) {
    if (kernel.ipv4.sin_family == AF_INET) {
      return from_ipv4(kernel.ipv4.sin_addr, ntohs(kernel.ipv4.sin_port));
    }
    SocketAddress address{.scope_id = kernel.ipv6.sin6_scope_id,
                          .port = ntohs(kernel.ipv6.sin6_port)};
    std::memcpy(address.ip.data(), &kernel.ipv6.sin6_addr, address.ip.size());
    return address;
  }

  /// Fills `kernel` in the address's own family, and returns its length. A dual-stack socket
  /// sends to either form.
  socklen_t to_kernel(KernelAddress& kernel) const {
    kernel = {};
    if (is_ipv4()) {
      kernel.ipv4.sin_family = AF_INET;
      kernel.ipv4.sin_port = htons(port);
      kernel.ipv4.sin_addr = ipv4();
      return sizeof(kernel.ipv4);
    }
    kernel.ipv6.sin6_family = AF_INET6;
    kernel.ipv6.sin6_port = htons(port);
    kernel.ipv6.sin6_scope_id = scope_id;
    std::memcpy(&kernel.ipv6.sin6_addr, ip.data(), ip.size());
    return sizeof(kernel.ipv6);
  }

  bool is_ipv4() const {
    return std::memcmp(ip.data(), from_ipv4({}, 0).ip.data(), kIpv4Offset) == 0;
  }

  /// Meaningful if `is_ipv4()`.
  in_addr ipv4() const {
    in_addr result{};
    std::memcpy(&result, &ip[kIpv4Offset], sizeof(result));
    return result;
  }

  /// Returns 4 bytes for IPv4, and 16 for IPv6.
  std::span<const std::byte> ip_bytes() const {
    return std::as_bytes(std::span(ip)).subspan(is_ipv4() ? kIpv4Offset : 0);
  }

  /// Whether it is 0.0.0.0 or ::.
  bool is_wildcard() const;
  bool is_loopback() const;

  /// The numeric host, without brackets.
  std::string host() const;

  bool operator==(const SocketAddress&) const = default;

  static constexpr std::size_t kIpv4Offset = 12;
};

/// `a.b.c.d:port` or `[ipv6]:port`.
std::string to_string(const SocketAddress& address);

}  // namespace rpc::net
