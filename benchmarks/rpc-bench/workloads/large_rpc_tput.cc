#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {
namespace {

// The last process takes no part in the incast. It calls the one before it, which does.
void add_victim(Plan& plan, int threads) {
  plan.traffic.push_back(plan.traffic.front());
  plan.traffic.back().name = "victim";
  plan.traffic.back().link_share = 0;
  const auto neighbour = static_cast<int>(plan.processes.size()) - 1;
  std::vector<ThreadPlan>& victim = plan.processes.emplace_back();
  for (int thread = 0; thread < threads; ++thread) {
    const int target = thread % static_cast<int>(plan.processes[neighbour].size());
    victim.push_back({.targets = {{neighbour, target}}, .traffic = 1});
  }
}

Plan lay_out_large_rpc_tput(Config& config) {
  const bool has_victim = config.text("profile") == "victim";
  if (has_victim) config.choose("num_processes", std::int64_t{4});
  const int processes = config.count("num_processes") - (has_victim ? 1 : 0);
  if (processes < 2) throw BadUsage("--profile victim needs --num_processes of at least 3");
  const int threads = config.count("num_proc_other_threads");
  Plan plan{
      .traffic = {{.name = "incast",
                   .requests = chosen_payloads(config.bytes("req_size"), config),
                   .response_bytes = config.bytes("resp_size"),
                   .concurrency = config.count("concurrency"),
                   .routing = Routing::kPerTarget}},
      .processes = threads_by_pattern(config, {.processes = processes,
                                               .server_threads = config.count("num_proc_0_threads"),
                                               .client_threads = threads,
                                               .calls_every_thread = false})};
  if (config.flag("throttle")) throttle_main_traffic(plan, config.real("throttle_fraction"));
  if (has_victim) add_victim(plan, threads);
  return plan;
}

}  // namespace

Workload large_rpc_tput_workload() {
  return {"large_rpc_tput",
          "Large messages to process 0, with or without a bystander flow",
          {size_flag("req_size", "8388608", "Bytes of a request"),
           size_flag("resp_size", "32", "Bytes of a response"),
           calls_flag("concurrency", "1", "Calls that a thread keeps outstanding to each server"),
           text_flag("profile", "incast", "With victim, the last process calls the one before it",
                     "incast|victim"),
           threads_flag("num_proc_0_threads", "Threads of process 0"),
           threads_flag("num_proc_other_threads", "Threads of each other process"),
           switch_flag("throttle", "Cap each incast flow at throttle_fraction of its fair share"),
           real_flag("throttle_fraction", "1", 1e-6, 1000, "See throttle")},
          lay_out_large_rpc_tput};
}

}  // namespace rpc::bench
