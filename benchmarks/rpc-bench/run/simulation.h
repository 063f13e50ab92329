// A run in simulated time. Each thread of the plan is a host of its own.
#pragma once

#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/run/collector.h"
#include "report/records.h"

namespace rpc::bench {

/// Throws `BadUsage`.
void check_simulator_flags(const Config& config);

RunRecord simulate(Config& config, const OnPoint& on_point);

}  // namespace rpc::bench
