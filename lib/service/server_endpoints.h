// Opens a server's endpoints, and chooses their ports.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <string_view>
#include <vector>

#include "librpc/detail/server_platform.h"
#include "librpc/server.h"

namespace rpc::detail {

/// Opens one endpoint for each thread, all behind one address. `address_number` 0 means
/// `options.address`, and higher numbers select from `more_addresses`.
absl::StatusOr<std::vector<Endpoint>> open_endpoints(const ServerOptions& options,
                                                     std::size_t address_number,
                                                     ServerPlatform& platform);

/// Returns the setting called `name`, which must be one that every endpoint has.
Setting setting_of(const Endpoint& endpoint, std::string_view name);

}  // namespace rpc::detail
