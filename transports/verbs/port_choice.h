// Chooses the port, GID and P_Key of an endpoint.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

#include "transports/verbs/port.h"

namespace rpc::verbs {

/// The user's constraints on the port. Fields that are unset are chosen automatically.
struct PortCriteria {
  LinkLayer link_layer = LinkLayer::kEthernet;
  /// A device, `device:port`, or the kernel interface behind a port or one of its GIDs.
  std::string device = {};
  std::optional<std::int64_t> port = {};
  std::optional<std::int64_t> gid_index = {};
  std::optional<std::uint16_t> pkey = {};
  /// The endpoint's IP address. A GID that equals it is preferred.
  Gid address = {};
};

struct PortChoice {
  Port port;
  GidEntry gid;
  std::uint16_t pkey_index = 0;

  std::uint16_t pkey() const { return port.pkeys[pkey_index]; }
};

/// Returns the best matching port. An error lists the ports that exist, and suggests a fix.
absl::StatusOr<PortChoice> choose_port(const PortList& list, const PortCriteria& criteria);

/// The best GID and P_Key of one port.
absl::StatusOr<PortChoice> choose_on_port(const Port& port, const PortCriteria& criteria);

}  // namespace rpc::verbs
