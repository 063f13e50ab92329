#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {
namespace {

// Each flag may still be given its default, as a sweep over several workloads may do.
void refuse_flags_for_calls(const Config& config) {
  const auto refuse = [](bool is_set, std::string_view flag, std::string_view reason) {
    if (is_set) throw BadUsage("stream takes no --{}: {}", flag, reason);
  };
  refuse(config.real("rate") > 0, "rate", "it writes as fast as it can; try --rate_limit_gbps");
  refuse(config.real("timeout_ms") > 0, "timeout_ms", "a message has no deadline");
  refuse(config.flag("expect_overload"), "expect_overload", "a writer waits, and is not refused");
  refuse(config.integer("time_one_in") > 1, "time_one_in", "messages are not timed");
  refuse(config.text("handler") == "workers", "handler workers", "it reads on the event loop");
  refuse(config.flag("baseline"), "baseline", "the bare echo stands for calls");
}

Plan lay_out_stream(Config& config) {
  refuse_flags_for_calls(config);
  return {.traffic = {{.name = "messages",
                       .requests = chosen_payloads(config.bytes("msg_size"), config),
                       .response_bytes = 0,
                       .is_stream = true}},
          .processes =
              threads_by_pattern(config, {.processes = config.count("num_processes"),
                                          .server_threads = config.count("num_server_threads"),
                                          .client_threads = config.count("num_client_threads")})};
}

}  // namespace

Workload stream_workload() {
  return {"stream",
          "Process 0 reads streams, which the others write as fast as it lets them",
          {size_flag("msg_size", "32", "Bytes of a message"),
           threads_flag("num_server_threads", "Threads of process 0"),
           threads_flag("num_client_threads", "Threads of each other process")},
          lay_out_stream};
}

}  // namespace rpc::bench
