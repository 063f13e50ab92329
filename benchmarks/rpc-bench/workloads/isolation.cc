// The isolation workload: a victim with a light, fixed load beside a greedy client.
#include <array>

#include "benchmarks/rpc-bench/workloads/workloads.h"

namespace rpc::bench {
namespace {

// A value of --greedy, with the defaults that it gives to the other flags.
struct GreedyKind {
  std::string_view name;
  std::int64_t greedy_concurrency = 16;
  std::int64_t greedy_req_size = 16 << 20;
  bool is_deferred = false;
  std::int64_t req_size = 4096;
  double rate = 100;
  // With no deadline, a call that stalls would hang the run.
  double timeout_ms = 1000;
  bool on_workers = false;
};

constexpr std::array kGreedyKinds{
    GreedyKind{.name = "workers",
               .greedy_concurrency = 1024,
               .greedy_req_size = 32,
               .req_size = 32,
               .timeout_ms = 200,
               .on_workers = true},
    GreedyKind{.name = "bulk"},
    GreedyKind{.name = "memory", .greedy_concurrency = 256, .is_deferred = true},
    // The victim's calls must overlap, because a session's first slot is always granted.
    GreedyKind{.name = "slots",
               .greedy_concurrency = 1024,
               .greedy_req_size = 32,
               .is_deferred = true,
               .req_size = 32,
               .rate = 1000,
               .on_workers = true},
    GreedyKind{.name = "none"}};

void choose_defaults(Config& config, const GreedyKind& kind) {
  config.choose("num_processes", std::int64_t{3});
  config.choose("greedy_concurrency", kind.greedy_concurrency);
  config.choose("greedy_req_size", kind.greedy_req_size);
  config.choose("req_size", kind.req_size);
  config.choose("rate", kind.rate);
  config.choose("timeout_ms", kind.timeout_ms);
  config.choose("handler", std::string(kind.on_workers ? "workers" : "inline"));
  config.choose("handler_us", kind.on_workers ? 2000.0 : 0.0);
  // The limit excludes a session's first slot, so one greedy session then fills it exactly.
  if (kind.name == "slots") config.choose("max_inbound_slots", kind.greedy_concurrency - 1);
  // The default simulated run would end after ten of the victim's calls, before memory is full.
  if (config.is_simulated()) config.choose_final("test_ms", std::int64_t{2000});
}

}  // namespace

Plan lay_out_isolation(Config& config) {
  const GreedyKind& kind =
      *std::ranges::find(kGreedyKinds, config.text("greedy"), &GreedyKind::name);
  choose_defaults(config, kind);
  const int processes = config.count("num_processes");
  if (processes < 3) throw BadUsage("isolation needs --num_processes of at least 3");
  if (config.is_given("pattern")) throw BadUsage("isolation takes no --pattern");

  // Where possible both call the same method, so the server cannot isolate them by method.
  Plan plan{.traffic = {{.name = "victim",
                         .requests = chosen_sizes(config.bytes("req_size"), config),
                         .response_bytes = config.bytes("resp_size"),
                         .is_periodic = true},
                        {.name = "greedy",
                         .requests = fixed_size(config.bytes("greedy_req_size")),
                         .response_bytes = config.bytes("resp_size"),
                         .concurrency = config.count("greedy_concurrency"),
                         .sessions = config.count("greedy_sessions"),
                         .method = kind.is_deferred ? std::nullopt : std::optional<MethodId>(0),
                         .expects_overload = true,
                         .is_background = true,
                         .is_deferred = kind.is_deferred}}};
  const ThreadPlan victim{.targets = {{0, 0}}};
  // With `none` the greedy process still runs, idle, so that CPU placement stays the same.
  const ThreadPlan other =
      kind.name == "none" ? ThreadPlan() : ThreadPlan{.targets = victim.targets, .traffic = 1};
  plan.processes = {{ThreadPlan()}, {victim}};
  plan.processes.resize(processes, {other});
  return plan;
}

}  // namespace rpc::bench
