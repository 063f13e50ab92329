#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {
namespace {

Plan lay_out_latency(Config& config) {
  const int servers = config.count("num_server_processes");
  if (servers > 1) config.choose("num_processes", std::int64_t{servers + 1});
  const int processes = config.count("num_processes");
  if (servers >= processes) throw BadUsage("--num_server_processes must be below --num_processes");
  return {.traffic = {{.name = "calls",
                       .requests = chosen_payloads(config.bytes("req_size"), config),
                       .response_bytes = config.bytes("resp_size"),
                       .think = config.duration("think_us")}},
          .processes =
              threads_by_pattern(config, {.processes = processes, .server_processes = servers})};
}

}  // namespace

Workload latency_workload() {
  return {"latency",
          "Process 0 serves, and the others keep one call outstanding",
          {size_flag("req_size", "32", "Bytes of a request"),
           size_flag("resp_size", "32", "Bytes of a response"),
           real_flag("think_us", "0", 0, 1e9, "The pause between a response and the next call"),
           integer_flag("num_server_processes", "1", 1, kMaxThreads - 1,
                        "Processes that serve; a client calls them in turn")},
          lay_out_latency};
}

}  // namespace rpc::bench
