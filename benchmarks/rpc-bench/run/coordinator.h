// Takes the processes of a run through its stages.
#pragma once

#include <span>

#include "benchmarks/rpc-bench/cluster/link.h"
#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/run/collector.h"

namespace rpc::bench {

/// The part of process 0's launcher. `links` has one link for each process.
RunRecord coordinate(const Config& config, std::span<Link* const> links, Collector collector);

/// The part of any other launcher. It forwards messages between the coordinator and the member that
/// is `process`, and returns that member's results.
RunRecord relay(const Config& config, Link& coordinator, Link& member, int process,
                Collector collector);

/// Runs the whole plan in simulated time, with each thread as a host of its own.
RunRecord simulate(Config& config, const OnSample& on_sample);

}  // namespace rpc::bench
