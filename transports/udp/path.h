// What a route of udp holds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lib/net/socket_address.h"

namespace rpc::udp {

struct Path {
  net::SocketAddress peer;
  /// The local address to send from, by its number in `Sources`. Zero leaves it to the kernel.
  std::uint32_t source = 0;
};

/// Numbers local addresses, since a route has no room for a second one.
class Sources {
 public:
  /// Zero if there are too many, as there may be when a whole prefix is routed to this host.
  std::uint32_t number_of(const net::SocketAddress& address) {
    const std::size_t index = std::ranges::find(addresses_, address) - addresses_.begin();
    if (index == kMaxAddresses) return 0;
    if (index == addresses_.size()) addresses_.push_back(address);
    return static_cast<std::uint32_t>(index + 1);
  }

  const net::SocketAddress& operator[](std::uint32_t number) const {
    return addresses_[number - 1];
  }

 private:
  static constexpr std::size_t kMaxAddresses = 1024;

  std::vector<net::SocketAddress> addresses_;
};

}  // namespace rpc::udp
