// The part in a run of a launcher other than process 0's.
#pragma once

#include "benchmarks/rpc-bench/cluster/link.h"
#include "benchmarks/rpc-bench/run/collector.h"

namespace rpc::bench {

/// Passes messages between the conductor and this launcher's member until the run ends, and keeps
/// the member's figures.
RunRecord relay(Link& conductor, Link& member, int process, Duration silence, Collector collector);

}  // namespace rpc::bench
