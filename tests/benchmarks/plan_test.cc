#include <fmt/format.h>
#include <fmt/ranges.h>

#include "benchmarks/rpc-bench/run/placement.h"
#include "tests/benchmarks/support.h"

namespace rpc::bench {
namespace {

// Each calling thread and its targets, as process.thread.
std::string calls_of(std::string_view workload, const SettingTexts& flags) {
  const Plan plan = plan_of(workload, flags);
  std::vector<std::string> callers;
  for (std::size_t process = 0; process < plan.processes.size(); ++process) {
    for (std::size_t thread = 0; thread < plan.processes[process].size(); ++thread) {
      std::vector<std::string> targets;
      for (const ThreadId to : plan.processes[process][thread].targets) {
        targets.push_back(fmt::format("{}.{}", to.process, to.thread));
      }
      if (targets.empty()) continue;
      callers.push_back(fmt::format("{}.{}>{}", process, thread, fmt::join(targets, ",")));
    }
  }
  return fmt::format("{}", fmt::join(callers, " "));
}

TEST_CASE("each workload lays out its threads") {
  CHECK(calls_of("latency", {{"num_server_processes", "2"}}) == "2.0>0.0,1.0");
  CHECK(calls_of("small_rpc_tput", {{"num_threads", "2"}}) ==
        "0.0>1.0,1.1 0.1>1.0,1.1 1.0>0.0,0.1 1.1>0.0,0.1");
  CHECK(calls_of("server_rate", {{"num_server_threads", "2"}, {"num_processes", "3"}}) ==
        "1.0>0.0,0.1 2.0>0.0,0.1");
  CHECK(calls_of("large_rpc_tput", {{"num_proc_0_threads", "2"}, {"num_processes", "4"}}) ==
        "1.0>0.0 2.0>0.1 3.0>0.0");
  CHECK(calls_of("large_rpc_tput", {{"profile", "victim"}}) == "1.0>0.0 2.0>0.0 3.0>2.0");
  CHECK(calls_of("congestion", {}) == "1.0>0.0 1.1>2.1 2.0>0.0 2.1>1.1");
  CHECK(calls_of("isolation", {{"num_processes", "4"}}) == "1.0>0.0 2.0>0.0 3.0>0.0");
  CHECK(calls_of("isolation", {{"greedy", "none"}}) == "1.0>0.0");
}

TEST_CASE("--greedy chooses the other flags of isolation, unless they were given") {
  const auto chosen = [](const SettingTexts& flags) {
    const Plan plan = plan_of("isolation", flags);
    const Traffic& victim = plan.traffic.at(0);
    const Traffic& greedy = plan.traffic.at(1);
    CHECK_FALSE(greedy.timeout);
    return fmt::format("{} B within {} us; {} of {} B to method {}; {} us {}",
                       victim.requests.largest, to_us(victim.timeout.value_or(Duration())),
                       greedy.concurrency, greedy.requests.largest, greedy.method.value_or(1),
                       to_us(plan.handler_time), plan.of({}).has_workers ? "on workers" : "inline");
  };
  CHECK(chosen({}) == "32 B within 200000 us; 1024 of 32 B to method 0; 2000 us on workers");
  CHECK(chosen({{"greedy", "bulk"}}) ==
        "4096 B within 1000000 us; 16 of 16777216 B to method 0; 0 us inline");
  CHECK(chosen({{"greedy", "memory"}, {"req_size", "9"}, {"timeout_ms", "3"}}) ==
        "9 B within 3000 us; 256 of 16777216 B to method 1; 0 us inline");
  CHECK(chosen({{"greedy", "slots"}}) ==
        "32 B within 1000000 us; 1024 of 32 B to method 1; 2000 us on workers");
}

TEST_CASE("--greedy slots lowers the server's bound to what the greedy client asks for") {
  Config config = config_of("isolation", {{"greedy", "slots"}});
  const Plan plan = make_plan(config);
  CHECK(config.library_settings().at("max_inbound_slots") ==
        std::to_string(plan.traffic.at(1).concurrency - 1));
}

TEST_CASE("flags that isolation or --expect_overload cannot honour are refused") {
  CHECK_THROWS_WITH(plan_of("isolation", {{"num_processes", "2"}}), has_text("at least 3"));
  CHECK_THROWS_WITH(plan_of("isolation", {{"pattern", "ring"}}), has_text("--pattern"));
  for (const char* lone : {"rate", "timeout_ms"}) {
    CHECK_THROWS_WITH(plan_of("server_rate", {{"expect_overload", "on"}, {lone, "5"}}),
                      has_text("needs a --rate and a --timeout_ms"));
  }
  CHECK_THROWS_WITH(plan_of("isolation", {{"expect_overload", "on"}, {"time_one_in", "2"}}),
                    has_text("--time_one_in"));
}

TEST_CASE("a pattern replaces the workload's own") {
  CHECK(calls_of("latency", {{"pattern", "ring"}, {"num_processes", "3"}}) ==
        "0.0>1.0 1.0>2.0 2.0>0.0");
  CHECK(calls_of("large_rpc_tput",
                 {{"transport", "sim"}, {"sim_topology", "dumbbell"}, {"num_processes", "4"}}) ==
        "1.0>0.0 3.0>2.0");
  CHECK_THROWS_WITH(plan_of("latency", {{"pattern", "pairs"}, {"num_processes", "3"}}),
                    has_text("leaves process 2 with nothing to do"));
}

TEST_CASE("stream refuses the flags that are only for calls, unless they have their defaults") {
  const SettingTexts for_calls{
      {"rate", "10"},       {"timeout_ms", "5"},    {"expect_overload", "on"},
      {"time_one_in", "4"}, {"handler", "workers"}, {"baseline", "on"}};
  for (const auto& flag : for_calls) {
    CHECK_THROWS_WITH(plan_of("stream", {flag}), has_text("stream takes no --" + flag.first));
  }
  CHECK_NOTHROW(plan_of("stream", {{"rate", "0"}, {"timeout_ms", "0"}, {"handler", "inline"}}));
}

TEST_CASE("the message limit grows to fit, unless it was given") {
  Config config = config_of("large_rpc_tput", {{"req_size", "80000000"}});
  make_plan(config);
  CHECK(config.integer("max_message_bytes") == 80'000'000);
  CHECK_THROWS_WITH(plan_of("latency", {{"max_message_bytes", "8"}}),
                    has_text("--max_message_bytes"));
}

TEST_CASE("threads share a CPU only when their machine has no free one") {
  const Plan plan = plan_of("small_rpc_tput", {{"num_processes", "3"}, {"num_threads", "2"}});
  const std::vector<Hello> hellos{{.machine = "a", .cpus = {4, 5, 6}},
                                  {.machine = "b", .cpus = {4, 5}},
                                  {.machine = "a", .cpus = {4, 5, 6}}};
  std::string pinnings;
  for (const std::vector<Pinning>& process : assign_cpus(hellos, plan)) {
    for (const Pinning pinning : process)
      pinnings += fmt::format("{}{} ", pinning.cpu, pinning.is_shared ? "s" : "");
  }
  CHECK(pinnings == "4s 5 4 5 6 4s ");
}

TEST_CASE("on two CPUs, the clients of isolation share one and leave the other to the server") {
  const std::vector<Hello> hellos(3, {.cpus = {0, 1}});
  for (const char* greedy : {"bulk", "none"}) {
    const auto pinnings = assign_cpus(hellos, plan_of("isolation", {{"greedy", greedy}}));
    CHECK_FALSE(pinnings[0][0].is_shared);
    CHECK(pinnings[1][0].cpu == pinnings[2][0].cpu);
  }
}

}  // namespace
}  // namespace rpc::bench
