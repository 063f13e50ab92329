// The process tests provoke the findings that need real CPUs and memory.
#include "report/summary.h"
#include "tests/benchmarks/support.h"

namespace rpc::bench {
namespace {

TEST_CASE("healthy simulated runs have no findings") {
  CHECK(codes_of(simulated("latency", {})).empty());
  CHECK_THAT(summarize(build_report(simulated("latency", {}))), has_text("No finding"));
  CHECK(codes_of(simulated("server_rate", {{"window_size", "4"}})).empty());
  CHECK(codes_of(simulated("large_rpc_tput", {{"req_size", "8000"}})).empty());
}

TEST_CASE("a simulated run that is held back says by what") {
  const auto bulk = [](SettingTexts flags) {
    flags.insert({{"req_size", "200000"}, {"cc", "none"}, {"test_ms", "5"}});
    return codes_of(simulated("large_rpc_tput", flags));
  };
  CHECK(bulk({{"num_processes", "5"}}) == "link_bound ");
  CHECK(bulk({{"rate_limit_gbps", "2"}}) == "rate_limited ");
  CHECK(bulk({{"receive_window_bytes", "4096"}}) == "window_limited ");
  // Here the sender counts its wait as one for grants.
  CHECK(bulk({{"receive_window_bytes", "16384"}, {"sim_rtt_us", "50"}}) == "window_limited ");
  CHECK(bulk({{"num_processes", "9"},
              {"sim_rtt_us", "100"},
              {"max_message_bytes", "200000"},
              {"receive_budget_bytes", "200000"}}) == "grant_limited ");
  CHECK_THAT(bulk({{"drop_prob", "0.02"}}), has_text("retransmissions"));
  CHECK_THAT(bulk({{"handler_us", "500"},
                   {"concurrency", "4"},
                   {"sim_rx_ring_packets", "16"},
                   {"receive_window_bytes", "200000"},
                   {"test_ms", "20"}}),
             has_text("receive_overrun"));
  CHECK_THAT(bulk({{"req_size", "20000000"}, {"test_ms", "1"}}), has_text("too_short"));
  CHECK(codes_of(simulated(
            "server_rate",
            {{"handler_us", "5"}, {"window_size", "256"}, {"cc", "none"}, {"packing", "off"}})) ==
        "cpu_bound ");
  CHECK(codes_of(simulated("server_rate", {{"slots", "2"}})) == "slot_limited ");
}

TEST_CASE("a stream is limited by its reader only if it waits for it") {
  const auto stream = [](SettingTexts flags) {
    flags.insert({{"cc", "none"}, {"msg_size", "1000"}});
    return codes_of(simulated("stream", flags));
  };
  CHECK_THAT(stream({{"handler_us", "1"}}), has_text("reader_limited"));
  CHECK_THAT(stream({{"handler_us", "500"}, {"msg_size", "32"}}), has_text("reader_limited"));
  CHECK(stream({{"stream_window_bytes", "16384"}, {"sim_rtt_us", "50"}}) == "reader_limited ");
  CHECK(stream({{"rate_limit_gbps", "5"}}) == "rate_limited ");
  CHECK(stream({}) == "link_bound ");
}

TEST_CASE("an open loop is overloaded only when it falls behind") {
  const auto offer = [](SettingTexts flags) {
    flags.insert({{"rate", "1000000"}, {"cc", "none"}, {"test_ms", "10"}});
    return codes_of(simulated("server_rate", flags));
  };
  CHECK(offer({{"sim_rtt_us", "2000"}, {"warmup_ms", "4"}}) == "overloaded ");
  CHECK_THAT(offer({{"handler_us", "2"}}), has_text("overloaded"));
  CHECK(offer({}).empty());
  CHECK(offer({{"rate", "100000"}, {"sim_rtt_us", "3000"}, {"warmup_ms", "0"}}).empty());
  CHECK(offer({{"rate", "100000"}, {"num_processes", "3"}, {"stagger_ms", "4"}}).empty());
  for (const char* seed : {"1", "2", "3", "4"})
    CHECK(offer({{"rate", "2000"}, {"seed", seed}}).empty());
}

TEST_CASE("retransmissions are put down to their cause") {
  const auto text_of = [](SettingTexts flags) {
    flags.insert({{"req_size", "100000"}, {"cc", "none"}});
    return summarize(build_report(simulated("large_rpc_tput", flags)));
  };
  CHECK_THAT(text_of({{"drop_prob", "0.02"}}), has_text("--drop_prob is"));
  CHECK_THAT(text_of({{"sim_loss", "0.02"}}), has_text("--sim_loss is"));
  CHECK_THAT(text_of({{"num_processes", "9"}, {"sim_buffer_bytes", "50000"}}),
             has_text("switch's buffer"));
}

TEST_CASE("a finding about the machine follows from its record alone") {
  RunRecord run = example_run();
  ThreadRecord& thread = run.processes[1].threads[0];
  REQUIRE(codes_of(run).empty());

  SECTION("shared CPU") {
    thread.shares_cpu = true;
    thread.cpu_wait.ready = std::chrono::milliseconds(500);
    CHECK(codes_of(run) == "oversubscribed_cpus ");
    thread.shares_cpu = false;
    CHECK(codes_of(run) == "cpu_contention ");
    thread.cpu = -1;
    CHECK_THAT(find_limits(run).at(0)["message"].get<std::string>(),
               has_text("had the CPUs for 50%"));
  }
  SECTION("a CPU quota is taken neither for other programs nor for too few threads") {
    run.workload = "server_rate";
    run.processes[1].host.push_back({"cpu_quota", 0.5});
    CHECK(codes_of(run).empty());
    thread.tally.counters.busy_ns = 950'000'000;
    thread.cpu_wait = {std::chrono::milliseconds(500), std::chrono::milliseconds(900)};
    CHECK(codes_of(run) == "cpu_quota ");
    CHECK_THAT(find_limits(run).at(0)["message"].get<std::string>(),
               has_text("0.5 CPUs, which ran out in 90%"));
  }
  SECTION("advice names --cpus only to a program that has it") {
    thread.cpu_wait.ready = std::chrono::milliseconds(500);
    CHECK_THAT(find_limits(run).at(0)["message"].get<std::string>(),
               has_text("idle CPUs with taskset."));
    run.config.push_back({"cpus"});
    CHECK_THAT(find_limits(run).at(0)["message"].get<std::string>(),
               has_text("idle CPUs with --cpus."));
  }
  SECTION("a latency server that reports on itself knows that it has one caller") {
    run.processes.pop_back();
    run.processes[0].threads[0].tally.counters.busy_ns = 950'000'000;
    run.config.push_back({"num_processes", std::int64_t{2}});
    CHECK(codes_of(run).empty());
    run.config.back().value = std::int64_t{3};
    CHECK(codes_of(run) == "cpu_bound ");
  }
  SECTION("a busy loop limits a latency run only if calls can queue") {
    thread.tally.counters.busy_ns = 950'000'000;
    CHECK(codes_of(run).empty());
    run.workload = "server_rate";
    CHECK(codes_of(run) == "cpu_bound ");
    run.workload = "latency";
    run.processes.push_back(run.processes[1]);
    CHECK(codes_of(run) == "cpu_bound ");
  }
  SECTION("build") {
    run.processes[1].build = {{"type", std::string("Debug")}};
    CHECK(codes_of(run) == "debug_build ");
    run.processes[1].build = {{"type", std::string("RelWithDebInfo")}};
    CHECK(codes_of(run).empty());
    run.processes[1].build.push_back({"sanitizers", std::string("address")});
    CHECK(codes_of(run) == "debug_build ");
  }
  SECTION("NUMA") {
    thread.facts = {{"numa_node", std::int64_t{1}}};
    CHECK_THAT(find_limits(run).at(0)["message"].get<std::string>(),
               has_text("its device is on node 1"));
    thread.facts = {{"numa_node", std::int64_t{-1}}};
    CHECK(codes_of(run).empty());
    thread.memory_numa_node = 1;
    CHECK(codes_of(run) == "numa_mismatch ");
  }
  SECTION("hugepages") {
    thread.tally.counters.pool_bytes = 64 << 20;
    CHECK(codes_of(run) == "no_hugepages ");
    thread.tally.counters.pool_hugepage_bytes = 64 << 20;
    CHECK(codes_of(run).empty());
  }
  SECTION("direct transfers") {
    thread.facts.push_back({"link_gbps", 8.0});
    thread.tally.counters.direct_bytes = 900'000'000;
    CHECK(codes_of(run) == "link_bound ");
    thread.tally.counters.direct_fallbacks = 1;
    CHECK(codes_of(run) == "link_bound direct_fallback ");
  }
  SECTION("grants") {
    thread.sessions[0].stats.grant_limited = std::chrono::milliseconds(500);
    CHECK(codes_of(run) == "grant_limited ");
    run.processes[0].threads[0].tally.counters.direct_bytes = 1'000'000;
    CHECK(codes_of(run).empty());
    run.processes[0].threads[0].tally.counters.messages_delayed = 1;
    CHECK(codes_of(run) == "grant_limited ");
  }
}

}  // namespace
}  // namespace rpc::bench
