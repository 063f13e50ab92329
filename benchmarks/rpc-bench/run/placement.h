// Which CPU and which device each thread gets.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/cluster/messages.h"
#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/load/plan.h"

namespace rpc::bench {

/// The CPUs that this process may use, best first. Those near the device come first, and whole
/// cores come before second hardware threads. Throws `BadUsage`.
std::vector<int> usable_cpus(const Config& config);

/// Gives each thread the usable CPU of its machine that has the fewest threads so far.
std::vector<std::vector<Pinning>> assign_cpus(std::span<const Hello> processes, const Plan& plan);

/// The device that --numa_N_ports gives a thread on `cpu`, if those flags apply.
std::optional<std::string> device_by_port(const Config& config, int thread, int cpu);

}  // namespace rpc::bench
