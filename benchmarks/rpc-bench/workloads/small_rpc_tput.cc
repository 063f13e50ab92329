#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {
namespace {

Plan lay_out_small_rpc_tput(Config& config) {
  const int threads = config.count("num_threads");
  return {.traffic = {{.name = "calls",
                       .requests = chosen_payloads(config.bytes("msg_size"), config),
                       .batch_size = config.count("batch_size"),
                       .concurrency = config.count("concurrency"),
                       .routing = Routing::kAtRandom,
                       .time_one_in = 64}},
          .processes = threads_by_pattern(config, {.default_pattern = "all_to_all",
                                                   .processes = config.count("num_processes"),
                                                   .server_threads = threads,
                                                   .client_threads = threads})};
}

}  // namespace

Workload small_rpc_tput_workload() {
  return {"small_rpc_tput",
          "Every thread serves, and sends batches of calls to random threads of other processes",
          {calls_flag("batch_size", "3", "Calls in a batch"),
           calls_flag("concurrency", "20", "Batches that each thread keeps outstanding"),
           size_flag("msg_size", "32", "Bytes of a request, and of its response"),
           threads_flag("num_threads", "Threads of each process")},
          lay_out_small_rpc_tput};
}

}  // namespace rpc::bench
