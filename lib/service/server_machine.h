// Runs a server on this machine's threads.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "librpc/detail/server_platform.h"

namespace rpc::detail {

/// Fails if the options name a CPU that cannot exist.
absl::StatusOr<std::unique_ptr<ServerPlatform>> make_machine_platform(const ServerOptions& options);

}  // namespace rpc::detail
