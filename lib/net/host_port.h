// The `host:port` form that every transport's addresses have.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace rpc::net {

struct HostPort {
  /// A name in lower case, or a numeric address without brackets. Empty stands for any.
  std::string host;
  /// 0 stands for any.
  std::uint16_t port = 0;

  bool operator==(const HostPort&) const = default;
};

/// Parses an address to listen on: `name:port`, `1.2.3.4:port`, `[::1]:port`, `:port` or nothing.
/// Space around it is ignored. An error quotes the address and says what is wrong with it.
absl::StatusOr<HostPort> parse_local_address(std::string_view text);

/// Like `parse_local_address`, but requires a host and a nonzero port.
absl::StatusOr<HostPort> parse_peer_address(std::string_view text);

/// The text that parses back into `address`.
std::string to_string(const HostPort& address);

}  // namespace rpc::net
