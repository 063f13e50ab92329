// Carries out one run, on whatever cluster there is.
#pragma once

#include "benchmarks/rpc-bench/cluster/cluster.h"
#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/run/collector.h"

namespace rpc::bench {

/// Takes the number of processes from the cluster, and checks the flags. Throws `BadUsage`.
void fit_to_cluster(Config& config, const Cluster& cluster);

/// Returns the run's report. Every launcher of the cluster must call it, after `fit_to_cluster`. A
/// launcher that the run does not need returns at once.
Json launch(Config config, Cluster& cluster, const OnSample& on_sample = {});

}  // namespace rpc::bench
