// Makes one run, on whatever the cluster is.
#pragma once

#include "benchmarks/rpc-bench/cluster/cluster.h"
#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/run/collector.h"
#include "report/records.h"

namespace rpc::bench {

/// Takes the number of processes from the cluster, and checks the flags. Throws `BadUsage`.
void fit_to_cluster(Config& config, const Cluster& cluster);

/// Every launcher of the cluster calls it, with a `config` that was fitted. One that the run does
/// not need returns at once.
RunRecord launch(Config config, Cluster& cluster, const OnPoint& on_point);

}  // namespace rpc::bench
