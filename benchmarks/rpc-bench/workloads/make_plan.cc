// Applies the flags that every workload has.
#include <librpc/transport.h>

#include "benchmarks/rpc-bench/config/process_list.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"

namespace rpc::bench {
namespace {

constexpr std::int64_t kMaxOutstandingCalls = 1'000'000;
constexpr std::int64_t kMaxSamples = 1'000'000;

void choose_transport(Config& config) {
  config.choose("transport", std::string(default_transport()));
  if (config.is_given("address") && !parse_host_and_port(config.text("address"))) {
    throw BadUsage("--address must be host:port, not '{}'; --transport names the transport",
                   config.text("address"));
  }
  for (const char* list : {"cpus", "numa_0_ports", "numa_1_ports"}) {
    parse_number_list(list, config.text(list));
  }
}

void plan_times(Config& config, Plan& plan) {
  const bool counts_calls = config.integer("calls") > 0;
  if (config.is_simulated()) {
    config.choose("test_ms", std::int64_t{100});
    config.choose("warmup_ms", std::int64_t{10});
  }
  if (counts_calls) config.choose("warmup_ms", std::int64_t{0});
  const auto test_ms = static_cast<double>(config.integer("test_ms"));
  const double short_step = config.is_simulated() ? test_ms / 10 : std::max(test_ms / 10, 10.0);
  config.choose("sample_ms", test_ms >= 2000 && !config.is_simulated() ? 1000 : short_step);
  plan.warmup = config.duration("warmup_ms");
  plan.sample_interval = config.duration("sample_ms");
  if (counts_calls) return;
  plan.measured = config.duration("test_ms");
  if (*plan.measured / plan.sample_interval > kMaxSamples) {
    throw BadUsage("--sample_ms would cut --test_ms into more than {} samples", kMaxSamples);
  }
}

void plan_callers(Config& config, Plan& plan) {
  Traffic& main = plan.traffic.front();
  std::vector<ThreadPlan*> callers = plan.threads();
  std::erase_if(callers,
                [](auto* thread) { return thread->targets.empty() || thread->traffic != 0; });
  const auto count = static_cast<std::int64_t>(callers.size());
  main.sessions = config.count("sessions");
  if (main.sessions > 0 && main.routing == Routing::kPerTarget) main.routing = Routing::kRoundRobin;
  main.idle_sessions = config.count("idle_sessions");
  main.calls_per_second = config.real("rate") / static_cast<double>(count);

  const std::int64_t calls = config.integer("calls");
  const Duration stagger = config.duration("stagger_ms");
  if (calls > 0 && calls < count) throw BadUsage("--calls must be at least {}, the callers", count);
  if (count > 1 && plan.measured && stagger >= *plan.measured / (count - 1)) {
    throw BadUsage("with this --stagger_ms the last of {} callers joins after --test_ms", count);
  }
  for (std::int64_t place = 0; place < count; ++place) {
    ThreadPlan& thread = *callers[place];
    if (calls > 0) thread.quota = calls / count + (place < calls % count ? 1 : 0);
    if (stagger > Duration::zero() && place > 0) thread.joins = plan.warmup + stagger * place;
    if (stagger > Duration::zero() && place < count - 1 && plan.measured) {
      thread.leaves = plan.warmup + *plan.measured - stagger * (count - 1 - place);
    }
  }
}

void plan_deadlines(const Config& config, Plan& plan) {
  for (Traffic& traffic : plan.traffic) {
    if (config.real("timeout_ms") > 0 && !traffic.is_background) {
      traffic.timeout = config.duration("timeout_ms");
    }
  }
  if (!config.flag("expect_overload")) return;
  Traffic& main = plan.traffic.front();
  if (main.calls_per_second == 0 || !main.timeout) {
    throw BadUsage("--expect_overload needs a --rate and a --timeout_ms");
  }
  if (main.time_one_in != 1) {
    throw BadUsage("--expect_overload times every call, so --time_one_in must be 1");
  }
  main.expects_overload = true;
}

void plan_threads(const Config& config, Plan& plan) {
  const bool on_workers = config.text("handler") == "workers";
  const Traffic& main = plan.traffic.front();
  int index = 0;
  for (ThreadPlan* thread : plan.threads()) {
    thread->index = index++;
    for (const ThreadId target : thread->targets) {
      plan.of(target).has_workers = on_workers;
      plan.of(target).sends_most_bytes |=
          thread->traffic == 0 && main.largest_response() > main.requests.largest;
    }
  }
}

void check_sizes(Config& config, const Plan& plan) {
  for (const Traffic& traffic : plan.traffic) {
    if (std::int64_t{traffic.batch_size} * traffic.concurrency > kMaxOutstandingCalls) {
      throw BadUsage("--batch_size times --concurrency must be at most {}", kMaxOutstandingCalls);
    }
    const std::size_t largest = traffic.largest_message();
    if (largest <= config.bytes("max_message_bytes")) continue;
    if (config.is_given("max_message_bytes")) {
      throw BadUsage("a message of {} bytes is over --max_message_bytes", largest);
    }
    config.choose("max_message_bytes", static_cast<std::int64_t>(largest));
  }
}

}  // namespace

Plan make_plan(Config& config) {
  choose_transport(config);
  if (config.is_given("payload_min_size")) config.choose("payload", std::string("uniform"));
  if (config.is_given("payload_file")) config.choose("payload", std::string("file"));
  Plan plan = workload_named(config.workload()).lay_out(config);
  plan_times(config, plan);
  plan_callers(config, plan);
  check_sizes(config, plan);

  // Timing only a sample of the calls pays only when they follow each other within a microsecond.
  Traffic& main = plan.traffic.front();
  const bool is_at_full_rate = !config.is_simulated() && config.real("rate") == 0 &&
                               config.real("handler_us") == 0 && main.largest_message() <= 4096;
  config.choose("time_one_in", std::int64_t{is_at_full_rate ? main.time_one_in : 1});
  main.time_one_in = config.count("time_one_in");

  plan_deadlines(config, plan);
  plan_threads(config, plan);
  plan.handler_time = config.duration("handler_us");
  plan.rate_limit_gbps = config.real("rate_limit_gbps");
  if (config.is_simulated()) config.choose("throttle_link_gbps", config.real("sim_link_gbps"));
  plan.assumed_link_gbps = config.real("throttle_link_gbps");
  plan.verify = config.flag("verify");
  plan.seed = static_cast<std::uint64_t>(config.integer("seed"));
  return plan;
}

}  // namespace rpc::bench
