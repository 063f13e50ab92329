// The names of a network's hosts.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "lib/base/text.h"
#include "transports/sim/packet.h"

namespace rpc::sim {

inline std::string name_of(Address address) {
  return detail::concat("host", address.host, ":", address.port);
}

/// Records every port that a host has ever opened, so that any other address is reported as a typo.
class AddressBook {
 public:
  HostIndex add_host() { return host_count_++; }
  void add(Address address) { addresses_.emplace(name_of(address), address); }

  std::size_t host_count() const { return host_count_; }

  std::optional<Address> find(std::string_view name) const {
    const auto found = addresses_.find(detail::to_absl(name));
    return found != addresses_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  HostIndex host_count_ = 0;
  absl::flat_hash_map<std::string, Address> addresses_;
};

}  // namespace rpc::sim
