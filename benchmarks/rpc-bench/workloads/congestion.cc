#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {
namespace {

// They follow the incast threads of each process but 0, and call their like in the others. With
// only one such process, they call process 0.
void add_regular_threads(Plan& plan, int threads) {
  const auto processes = static_cast<int>(plan.processes.size());
  std::vector<ThreadId> regulars;
  for (int process = 1; process < processes; ++process) {
    for (int count = 0; count < threads; ++count) {
      regulars.push_back({process, static_cast<int>(plan.processes[process].size())});
      plan.processes[process].push_back({.traffic = 1});
    }
  }
  if (regulars.size() > kMaxThreads) {
    throw BadUsage("--regular_threads_other makes more than {} threads", kMaxThreads);
  }
  for (const ThreadId from : regulars) {
    std::vector<ThreadId>& targets = plan.processes[from.process][from.thread].targets;
    for (const ThreadId to : regulars) {
      if (to.process != from.process) targets.push_back(to);
    }
    if (targets.empty()) targets.push_back({0, 0});
  }
}

Plan lay_out_congestion(Config& config) {
  config.choose("num_processes", std::int64_t{3});
  Plan plan{.traffic = {{.name = "incast",
                         .requests = chosen_payloads(config.bytes("incast_req_size"), config),
                         .response_bytes = config.bytes("incast_resp_size"),
                         .routing = Routing::kPerTarget},
                        {.name = "regular",
                         .requests = fixed_payloads(config.bytes("regular_req_size")),
                         .response_bytes = config.bytes("regular_resp_size"),
                         .concurrency = config.count("regular_concurrency"),
                         .routing = Routing::kAtRandom}},
            .processes =
                threads_by_pattern(config, {.processes = config.count("num_processes"),
                                            .server_threads = config.count("incast_threads_zero"),
                                            .client_threads = config.count("incast_threads_other"),
                                            .calls_every_thread = false})};
  throttle_main_traffic(plan, config.real("incast_throttle"));
  add_regular_threads(plan, config.count("regular_threads_other"));
  return plan;
}

}  // namespace

Workload congestion_workload() {
  return {"congestion",
          "An incast to process 0, beside regular calls among the other processes",
          {threads_flag("incast_threads_zero", "Threads of process 0"),
           threads_flag("incast_threads_other", "Incast threads of each other process"),
           size_flag("incast_req_size", "8388608", "Bytes of an incast request"),
           size_flag("incast_resp_size", "32", "Bytes of its response"),
           real_flag("incast_throttle", "0", 0, 1000,
                     "Cap each incast flow at this fraction of its fair share; 0 for no cap"),
           threads_flag("regular_threads_other", "Regular threads of each other process", 0),
           calls_flag("regular_concurrency", "1", "Calls that each of them keeps outstanding"),
           size_flag("regular_req_size", "32", "Bytes of a regular request"),
           size_flag("regular_resp_size", "32", "Bytes of its response"),
           real_flag("regular_latency_divisor", "1", 0, 1e9,
                     "Accepted so that eRPC's settings carry over; the histograms need no scale")},
          lay_out_congestion};
}

}  // namespace rpc::bench
