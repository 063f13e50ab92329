// A workload: its flags, and how they become a plan.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/load/plan.h"

namespace rpc::bench {

struct Workload {
  std::string_view name;
  std::string_view summary;
  std::vector<SettingSpec> flags;
  /// Gives the traffic and each thread's targets. `make_plan` applies the common flags.
  Plan (*lay_out)(Config& config);
};

Workload latency_workload();
Workload small_rpc_tput_workload();
Workload server_rate_workload();
Workload large_rpc_tput_workload();
Workload congestion_workload();
Workload isolation_workload();
Workload stream_workload();

std::span<const Workload> workloads();

/// Throws `BadUsage` if there is none.
const Workload& workload_named(std::string_view name);

/// Checks the flags against each other, and records its automatic choices in `config`.
Plan make_plan(Config& config);

/// How a workload fills the processes of a traffic pattern with threads.
struct Layout {
  std::string_view default_pattern = "incast";
  int processes = 2;
  int server_processes = 1;
  /// Of a process that only serves, and of one that calls.
  int server_threads = 1;
  int client_threads = 1;
  /// Whether a caller calls every thread of a process, or the callers divide them.
  bool calls_every_thread = true;
};

std::vector<std::vector<ThreadPlan>> threads_by_pattern(Config& config, const Layout& layout);

/// Caps each session of the main traffic at `fraction` of an equal share of the link.
void throttle_main_traffic(Plan& plan, double fraction);

}  // namespace rpc::bench
