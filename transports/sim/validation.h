// The ranges of the simulator's options.
#pragma once

#include <string_view>

#include "librpc/sim.h"

namespace rpc::sim {

/// Throws `UsageError`, saying that `name` must be `what`, unless `holds`.
void require(bool holds, std::string_view name, std::string_view what);

/// Each returns its argument, or throws `UsageError`.
Faults validated(const Faults& faults);
NetworkOptions validated(const NetworkOptions& options);

/// Also fills in the unset options from the network's, except for `side`.
HostOptions validated(HostOptions options, const NetworkOptions& network);

}  // namespace rpc::sim
