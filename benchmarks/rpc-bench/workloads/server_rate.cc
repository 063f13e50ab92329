#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {
namespace {

Plan lay_out_server_rate(Config& config) {
  return {.traffic = {{.name = "calls",
                       .requests = chosen_payloads(config.bytes("req_size"), config),
                       .response_bytes = config.bytes("resp_size"),
                       .concurrency = config.count("window_size"),
                       .time_one_in = 64}},
          .processes =
              threads_by_pattern(config, {.processes = config.count("num_processes"),
                                          .server_threads = config.count("num_server_threads"),
                                          .client_threads = config.count("num_client_threads")})};
}

}  // namespace

Workload server_rate_workload() {
  return {"server_rate",
          "Process 0 serves, and each client thread keeps a window of calls outstanding",
          {calls_flag("window_size", "64", "Calls that each client thread keeps outstanding"),
           size_flag("req_size", "32", "Bytes of a request"),
           size_flag("resp_size", "32", "Bytes of a response"),
           threads_flag("num_server_threads", "Threads of process 0"),
           threads_flag("num_client_threads", "Threads of each other process")},
          lay_out_server_rate};
}

}  // namespace rpc::bench
