// The file behind --config: lines of flags, or the report of an earlier run.
#pragma once

#include <string>

#include "benchmarks/rpc-bench/config/config.h"

namespace rpc::bench {

/// The workload that a report ran, or that a typed file names in a `workload` line; else empty.
std::string workload_of_config_file(const std::string& path);

void apply_config_file(const std::string& path, Config& config);

}  // namespace rpc::bench
