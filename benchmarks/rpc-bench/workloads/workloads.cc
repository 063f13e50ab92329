#include "benchmarks/rpc-bench/workloads/workloads.h"

namespace rpc::bench {
namespace {

// The server threads and client threads are counted by the two flags that are named.
Layout layout_of(const Config& config, std::string_view servers, std::string_view clients) {
  return {.processes = config.count("num_processes"),
          .server_threads = config.count(servers),
          .client_threads = config.count(clients)};
}

Plan lay_out_latency(Config& config) {
  const int servers = config.count("num_server_processes");
  if (servers > 1) config.choose("num_processes", std::int64_t{servers + 1});
  const int processes = config.count("num_processes");
  if (servers >= processes) throw BadUsage("--num_server_processes must be below --num_processes");
  return {{{.requests = chosen_sizes(config.bytes("req_size"), config),
            .response_bytes = config.bytes("resp_size"),
            .think = config.duration("think_us")}},
          threads_by_pattern(config, {.processes = processes, .servers = servers})};
}

Plan lay_out_small_rpc_tput(Config& config) {
  Layout layout = layout_of(config, "num_threads", "num_threads");
  layout.default_pattern = "all_to_all";
  return {{{.requests = chosen_sizes(config.bytes("msg_size"), config),
            .batch_size = config.count("batch_size"),
            .concurrency = config.count("concurrency"),
            .routing = Routing::kAtRandom,
            .time_one_in = 64}},
          threads_by_pattern(config, layout)};
}

Plan lay_out_server_rate(Config& config) {
  return {
      {{.requests = chosen_sizes(config.bytes("req_size"), config),
        .response_bytes = config.bytes("resp_size"),
        .concurrency = config.count("window_size"),
        .time_one_in = 64}},
      threads_by_pattern(config, layout_of(config, "num_server_threads", "num_client_threads"))};
}

// `size_prefix` begins the names of the size flags. A `throttle` above 0 caps each flow at that
// fraction of an equal share of the link.
Plan lay_out_incast(Config& config, Layout layout, const std::string& size_prefix,
                    double throttle) {
  layout.calls_every_thread = false;
  Plan plan{{{.name = "incast",
              .requests = chosen_sizes(config.bytes(size_prefix + "req_size"), config),
              .response_bytes = config.bytes(size_prefix + "resp_size"),
              .routing = Routing::kPerTarget}},
            threads_by_pattern(config, layout)};
  std::size_t flows = 0;
  for (const ThreadPlan* thread : plan.threads()) flows += thread->targets.size();
  plan.traffic.front().link_share = throttle / static_cast<double>(flows);
  return plan;
}

Plan lay_out_large_rpc_tput(Config& config) {
  const bool has_victim = config.text("profile") == "victim";
  if (has_victim) config.choose("num_processes", std::int64_t{4});
  Layout layout = layout_of(config, "num_proc_0_threads", "num_proc_other_threads");
  if (has_victim) --layout.processes;
  if (layout.processes < 2) throw BadUsage("--profile victim needs --num_processes of at least 3");
  const double throttle = config.flag("throttle") ? config.real("throttle_fraction") : 0;
  Plan plan = lay_out_incast(config, layout, "", throttle);
  plan.traffic.front().concurrency = config.count("concurrency");
  if (!has_victim) return plan;

  // The victim is one more process, which calls the last sender of the incast.
  plan.traffic.push_back(plan.traffic.front());
  plan.traffic.back().name = "victim";
  plan.traffic.back().link_share = 0;
  const auto targets = static_cast<int>(plan.processes.back().size());
  std::vector<ThreadPlan>& victim = plan.processes.emplace_back();
  for (int thread = 0; thread < layout.client_threads; ++thread) {
    victim.push_back({.targets = {{layout.processes - 1, thread % targets}}, .traffic = 1});
  }
  return plan;
}

Plan lay_out_congestion(Config& config) {
  config.choose("num_processes", std::int64_t{3});
  const Layout layout = layout_of(config, "incast_threads_zero", "incast_threads_other");
  Plan plan = lay_out_incast(config, layout, "incast_", config.real("incast_throttle"));
  plan.traffic.push_back({.name = "regular",
                          .requests = fixed_size(config.bytes("regular_req_size")),
                          .response_bytes = config.bytes("regular_resp_size"),
                          .concurrency = config.count("regular_concurrency"),
                          .routing = Routing::kAtRandom});
  // Every process but 0 also has regular threads. They call the regular threads of the other
  // processes, or process 0 if there are none.
  std::vector<ThreadId> regulars;
  for (int process = 1; process < layout.processes; ++process) {
    for (int left = config.count("regular_threads_other"); left > 0; --left) {
      regulars.push_back({process, static_cast<int>(plan.processes[process].size())});
      plan.processes[process].push_back({.traffic = 1});
    }
  }
  if (regulars.size() > kMaxThreads) {
    throw BadUsage("--regular_threads_other makes more than {} threads", kMaxThreads);
  }
  for (const ThreadId from : regulars) {
    std::vector<ThreadId>& targets = plan.of(from).targets;
    for (const ThreadId to : regulars) {
      if (to.process != from.process) targets.push_back(to);
    }
    if (targets.empty()) targets.push_back({0, 0});
  }
  return plan;
}

Plan lay_out_stream(Config& config) {
  // Default values are accepted, because a sweep over several workloads may set them.
  const auto refuse = [](bool is_set, std::string_view flag, std::string_view reason) {
    if (is_set) throw BadUsage("stream takes no --{}: {}", flag, reason);
  };
  refuse(config.real("rate") > 0, "rate", "it writes as fast as it can; try --rate_limit_gbps");
  refuse(config.real("timeout_ms") > 0, "timeout_ms", "a message has no deadline");
  refuse(config.flag("expect_overload"), "expect_overload", "a writer waits, and is not refused");
  refuse(config.integer("time_one_in") > 1, "time_one_in", "messages are not timed");
  refuse(config.text("handler") == "workers", "handler workers", "it reads on the event loop");
  refuse(config.flag("baseline"), "baseline", "the bare echo stands for calls");
  return {
      {{.name = "messages",
        .requests = chosen_sizes(config.bytes("msg_size"), config),
        .response_bytes = 0,
        .is_stream = true}},
      threads_by_pattern(config, layout_of(config, "num_server_threads", "num_client_threads"))};
}

SettingSpec threads_flag(std::string_view name, std::string_view help, int min = 1) {
  return integer_flag(name, "1", min, 256, help);
}

SettingSpec calls_flag(std::string_view name, std::string_view default_value,
                       std::string_view help) {
  return integer_flag(name, default_value, 1, 1e6, help);
}

Workload declare(std::string_view name, std::string_view summary, Plan (*lay_out)(Config&),
                 std::initializer_list<SettingSpec> own_flags) {
  Workload workload{name, summary, lay_out, {}};
  for (const SettingSpec& spec : own_flags)
    workload.flags.push_back({spec, "Workload", Scope::kRun});
  workload.flags.insert(workload.flags.end(), common_flags().begin(), common_flags().end());
  return workload;
}

}  // namespace

std::span<const Workload> workloads() {
  static const std::vector<Workload> all{
      declare("latency", "Process 0 serves, and the others keep one call outstanding",
              lay_out_latency,
              {size_flag("req_size", "32", "Bytes of a request"),
               size_flag("resp_size", "32", "Bytes of a response"),
               real_flag("think_us", "0", 0, 1e9, "The pause between a response and the next call"),
               integer_flag("num_server_processes", "1", 1, kMaxThreads - 1,
                            "Processes that serve; a client calls them in turn")}),
      declare(
          "small_rpc_tput",
          "Every thread serves, and sends batches of calls to random threads of other processes",
          lay_out_small_rpc_tput,
          {calls_flag("batch_size", "3", "Calls in a batch"),
           calls_flag("concurrency", "20", "Batches that each thread keeps outstanding"),
           size_flag("msg_size", "32", "Bytes of a request, and of its response"),
           threads_flag("num_threads", "Threads of each process")}),
      declare("server_rate",
              "Process 0 serves, and each client thread keeps a window of calls outstanding",
              lay_out_server_rate,
              {calls_flag("window_size", "64", "Calls that each client thread keeps outstanding"),
               size_flag("req_size", "32", "Bytes of a request"),
               size_flag("resp_size", "32", "Bytes of a response"),
               threads_flag("num_server_threads", "Threads of process 0"),
               threads_flag("num_client_threads", "Threads of each other process")}),
      declare(
          "large_rpc_tput", "Large messages to process 0, with or without a bystander flow",
          lay_out_large_rpc_tput,
          {size_flag("req_size", "8388608", "Bytes of a request"),
           size_flag("resp_size", "32", "Bytes of a response"),
           calls_flag("concurrency", "1", "Calls that a thread keeps outstanding to each server"),
           text_flag("profile", "incast", "With victim, the last process calls the one before it",
                     "incast|victim"),
           threads_flag("num_proc_0_threads", "Threads of process 0"),
           threads_flag("num_proc_other_threads", "Threads of each other process"),
           switch_flag("throttle", "Cap each incast flow at throttle_fraction of its fair share"),
           real_flag("throttle_fraction", "1", 1e-6, 1000, "See throttle")}),
      declare(
          "congestion", "An incast to process 0, beside regular calls among the other processes",
          lay_out_congestion,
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
                     "Accepted so that eRPC's settings carry over; the histograms need no scale")}),
      declare(
          "isolation", "A victim calls process 0 on a fixed schedule, beside a greedy client",
          lay_out_isolation,
          {text_flag("greedy", "workers",
                     "What the greedy client takes. It chooses the sizes, greedy_concurrency, "
                     "rate, timeout_ms, handler and handler_us, unless they are given",
                     "workers|bulk|memory|slots|none"),
           size_flag("req_size", "", "Bytes of the victim's request"),
           size_flag("resp_size", "32", "Bytes of a response to either client"),
           size_flag("greedy_req_size", "", "Bytes of a greedy request"),
           calls_flag("greedy_concurrency", "", "Calls that a greedy client keeps outstanding"),
           integer_flag("greedy_sessions", "1", 1, 1e6, "Sessions over which it spreads them")}),
      declare("stream", "Process 0 reads streams, which the others write as fast as it lets them",
              lay_out_stream,
              {size_flag("msg_size", "32", "Bytes of a message"),
               threads_flag("num_server_threads", "Threads of process 0"),
               threads_flag("num_client_threads", "Threads of each other process")})};
  return all;
}

const Workload& workload_named(std::string_view name) {
  const auto found = std::ranges::find(workloads(), name, &Workload::name);
  if (found != workloads().end()) return *found;
  throw BadUsage("there is no workload named '{}'; choose one of {}", name,
                 join_names(workloads(), ", "));
}

}  // namespace rpc::bench
