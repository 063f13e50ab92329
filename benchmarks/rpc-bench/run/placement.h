// Which CPU and which device each thread gets.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/cluster/messages.h"
#include "benchmarks/rpc-bench/config/config.h"

namespace rpc::bench {

/// The CPUs that this process's threads may take, best first: near the device, and a core each
/// before any core's second hardware thread. Throws `BadUsage`.
std::vector<int> usable_cpus(const Config& config);

/// Gives each thread the usable CPU of its machine that has the fewest threads so far.
std::vector<std::vector<Seat>> assign_seats(std::span<const message::Hello> processes,
                                            const Plan& plan);

/// The device that --numa_N_ports gives a thread on `cpu`, if those flags apply.
std::optional<std::string> device_by_port(const Config& config, int thread, int cpu);

/// Pins the calling thread, and says whether it could. Where a sandbox denies that, it throws only
/// if the user chose the CPUs.
bool take_seat(const Config& config, const Seat& seat);

}  // namespace rpc::bench
