#include "benchmarks/rpc-bench/workloads/workload.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/load/patterns.h"

namespace rpc::bench {

std::span<const Workload> workloads() {
  static const std::array kAll{latency_workload(),     small_rpc_tput_workload(),
                               server_rate_workload(), large_rpc_tput_workload(),
                               congestion_workload(),  isolation_workload(),
                               stream_workload()};
  return kAll;
}

const Workload& workload_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Workload& workload : workloads()) {
    if (workload.name == name) return workload;
    names.push_back(workload.name);
  }
  throw BadUsage("there is no workload named '{}'; choose one of {}", name, fmt::join(names, ", "));
}

std::vector<std::vector<ThreadPlan>> threads_by_pattern(Config& config, const Layout& layout) {
  const bool is_dumbbell = config.is_simulated() && config.text("sim_topology") == "dumbbell";
  config.choose("pattern", std::string(is_dumbbell ? "pairs" : layout.default_pattern));
  const std::string name = config.text("pattern");
  const auto& pattern = *std::ranges::find(traffic_patterns(), name, &TrafficPattern::name);

  const int count = layout.processes;
  std::vector<std::vector<int>> callees(count);
  std::vector<std::vector<ThreadPlan>> processes(count);
  std::vector<bool> takes_part(count);
  int threads = 0;
  for (int from = 0; from < count; ++from) {
    for (int to = 0; to < count; ++to) {
      if (from == to || !pattern.calls(from, to, {count, layout.server_processes})) continue;
      callees[from].push_back(to);
      takes_part[from] = takes_part[to] = true;
    }
    processes[from].resize(callees[from].empty() ? layout.server_threads : layout.client_threads);
    threads += static_cast<int>(processes[from].size());
  }
  if (threads > kMaxThreads) {
    throw BadUsage("--num_processes {} makes {} threads, and the limit is {}", count, threads,
                   kMaxThreads);
  }

  int caller = 0;
  for (int from = 0; from < count; ++from) {
    if (!takes_part[from]) {
      throw BadUsage("--pattern {} with --num_processes {} leaves process {} with nothing to do",
                     name, count, from);
    }
    if (callees[from].empty()) continue;
    for (ThreadPlan& thread : processes[from]) {
      for (const int to : callees[from]) {
        const auto size = static_cast<int>(processes[to].size());
        for (int target = 0; target < size; ++target) {
          if (layout.calls_every_thread || target == caller % size) {
            thread.targets.push_back({to, target});
          }
        }
      }
      ++caller;
    }
  }
  return processes;
}

void throttle_main_traffic(Plan& plan, double fraction) {
  std::size_t flows = 0;
  for (const std::vector<ThreadPlan>& process : plan.processes) {
    for (const ThreadPlan& thread : process)
      flows += thread.traffic == 0 ? thread.targets.size() : 0;
  }
  plan.traffic.front().link_share = fraction / static_cast<double>(flows);
}

}  // namespace rpc::bench
