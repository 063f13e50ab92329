// Opens a server's endpoints, and chooses their ports.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <string_view>
#include <vector>

#include "librpc/detail/server_platform.h"
#include "librpc/server.h"

namespace rpc::detail {

/// One for each thread, all behind one address. Number 0 is `address`, and the rest are
/// `more_addresses`.
absl::StatusOr<std::vector<Endpoint>> open_endpoints(const ServerOptions& options,
                                                     std::size_t address_number,
                                                     ServerPlatform& platform);

/// One of the settings that every endpoint has.
Setting setting_of(const Endpoint& endpoint, std::string_view name);

}  // namespace rpc::detail
