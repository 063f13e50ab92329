// Carries out runs, on whatever cluster there is.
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

/// `flags` override the file. An empty `folder` makes a new one in the current directory. Returns
/// whether every run was made and was clean.
bool run_sweep(const std::string& path, const std::string& folder, const SettingTexts& flags);

/// The part of process 0's launcher. `links` has one link for each process.
RunRecord coordinate(const Config& config, std::span<Link* const> links, Collector collector);

/// The part of any other launcher. It forwards messages between the coordinator and the member that
/// is `process`, and returns that member's results.
RunRecord relay(const Config& config, Link& coordinator, Link& member, int process,
                Collector collector);

/// Runs the whole plan in simulated time, with each thread as a host of its own.
RunRecord simulate(Config& config, const OnSample& on_sample);

}  // namespace rpc::bench
