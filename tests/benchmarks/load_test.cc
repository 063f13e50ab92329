// The load that rpc-bench makes and what it measures, checked against simulated time.
#include <librpc/sim.h>

#include "benchmarks/rpc-bench/load/worker.h"
#include "report/sessions.h"
#include "tests/benchmarks/support.h"

namespace rpc::bench {
namespace {

using namespace std::chrono_literals;

bool is_near(double value, double wanted, double tolerance) {
  return std::abs(value - wanted) <= tolerance * wanted;
}

double median_us(const RunRecord& run) { return to_us(total_of(run).latency.quantile(0.5)); }

// One worker of a run, and a bare endpoint in place of the other.
class HalfARun : public WorkerHost {
 public:
  explicit HalfARun(int process, std::string_view workload = "latency",
                    SettingTexts flags = {{"verify", "on"}}) {
    flags["warmup_ms"] = "0";
    plan = plan_of(workload, flags);
    worker.emplace(*test::must(own.start()), plan, ThreadId{process, 0}, *this);
  }

  void reached(Stage /*stage*/) override {}
  void sampled(Sample /*sample*/) override {}
  void failed(const std::string& reason) override { failure = reason; }
  void spend(Duration /*time*/) override {}
  CpuWait cpu_wait() override { return {}; }

  Tally call_for_a_while() {
    worker->advance({Stage::kConnected, {other.address(), own.address()}});
    worker->advance({Stage::kMeasured});
    network.run_for(1ms);
    worker->advance({Stage::kDrained});
    network.run_for(1ms);
    return worker->record().tally;
  }

  Plan plan;
  std::string failure;
  std::optional<Worker> worker;
  sim::Network network;
  sim::Host& own = network.add_host();
  sim::Host& other = network.add_host();
  Endpoint& peer = *test::must(other.start());
};

TEST_CASE("a pattern shows any changed byte, and a cut") {
  for (const std::size_t size : {1, 7, 8, 9, 16, 61}) {
    std::vector<std::byte> payload(size);
    const CallTag tag = CallTag::of(3, 5);
    write_pattern(payload, tag);
    CHECK(has_pattern(payload, tag));
    if (size > 9) CHECK_FALSE(has_pattern(Bytes(payload).first(size - 1), tag));
    if (size >= 8) CHECK_FALSE(has_pattern(payload, CallTag::of(3, 6)));
    for (std::byte& byte : payload) {
      byte ^= std::byte{1};
      CHECK_FALSE(has_pattern(payload, tag));
      byte ^= std::byte{1};
    }
  }
}

TEST_CASE("the ledger tells a repeat from a late request") {
  DuplicateDetector ledger;
  for (const std::uint64_t number : {2, 0, 4, 1}) CHECK(ledger.record(CallTag::of(1, number)));
  for (const std::uint64_t number : {0, 1, 2, 4})
    CHECK_FALSE(ledger.record(CallTag::of(1, number)));
  CHECK(ledger.record(CallTag::of(1, 3)));
  CHECK(ledger.record(CallTag::of(2, 0)));
}

TEST_CASE("--verify counts a request that is repeated or wrong") {
  HalfARun run(0);
  const Session session = run.peer.connect(run.own.address());
  std::vector<std::byte> payload(32);
  write_pattern(payload, CallTag::of(1, 0));
  for (int times = 0; times < 3; ++times) REQUIRE(session.call_and_wait(0, payload).ok());
  payload.back() ^= std::byte{1};
  REQUIRE(session.call_and_wait(0, payload).ok());
  CHECK(run.worker->record().tally.duplicated == 2);
  CHECK(run.worker->record().tally.corrupted == 1);
}

TEST_CASE("--verify counts a response that is wrong") {
  HalfARun run(1);
  run.peer.serve(0, [](Request request) { request.respond(request.payload()); });
  const Tally tally = run.call_for_a_while();
  CHECK(tally.corrupted > 0);
  CHECK(tally.corrupted == run.worker->record().calls_made);
}

TEST_CASE("a stream's reader counts messages that are out of order or wrong") {
  const bool verify = GENERATE(false, true);
  HalfARun run(0, "stream", {{"verify", verify ? "on" : "off"}});
  const CallTag first{7};
  const ClientStream stream = test::must(
      run.peer.connect(run.own.address()).open_stream(0, std::as_bytes(std::span(&first, 1))));
  std::vector<std::byte> message(32);
  for (const std::uint64_t tag : {7, 9, 8, 10, 11}) {
    write_pattern(message, {tag});
    if (tag == 10) message.back() ^= std::byte{1};
    REQUIRE(stream.write(message).ok());
  }
  REQUIRE(stream.finish_and_wait().ok());
  CHECK(run.worker->record().requests_served == 5);
  CHECK(run.worker->record().tally.corrupted == (verify ? 3 : 2));
}

TEST_CASE("messages that the server does not read are not counted, and fail the run") {
  HalfARun run(1, "stream");
  run.peer.serve(0, [](Request request) { request.respond(); });
  CHECK(run.call_for_a_while().completed == 0);
  CHECK(run.worker->record().calls_made > 0);
  CHECK_THAT(run.failure, has_text("a stream to process 0 failed"));
}

TEST_CASE("a stream runs at the pace of its reader") {
  const Tally total = total_of(simulated(
      "stream",
      {{"handler_us", "10"}, {"test_ms", "10"}, {"payload_min_size", "0"}, {"verify", "on"}}));
  CHECK(is_near(total.per_second(total.completed), 100'000, 0.05));
  CHECK(is_near(static_cast<double>(total.payload_bytes),
                16.0 * static_cast<double>(total.completed), 0.1));
}

TEST_CASE("a failed call is counted, and names its process") {
  HalfARun run(1);
  CHECK(run.call_for_a_while().failed == 1);
  CHECK_THAT(run.failure, has_text("a call to process 0 failed"));
}

TEST_CASE("--timeout_ms gives every call a deadline, and by default there is none") {
  for (const char* size : {"32", "5000"}) {
    for (const bool is_given : {false, true}) {
      CAPTURE(size, is_given);
      SettingTexts flags{{"req_size", size}, {"window_size", "2"}, {"time_one_in", "4"}};
      if (is_given) flags["timeout_ms"] = "2.5";
      HalfARun run(1, "server_rate", flags);
      std::uint64_t with_deadline = 0;
      run.peer.serve(0, [&](Request request) {
        const Duration left = request.time_left().value_or(Duration::max());
        if (left > 2ms && left < 3ms) ++with_deadline;
        request.respond();
      });
      REQUIRE(run.call_for_a_while().completed > 20);
      CHECK(with_deadline == (is_given ? run.worker->record().calls_made : 0));
    }
  }
}

TEST_CASE("a run is not clean if handlers ran more or less often than calls were made") {
  RunRecord run = example_run();
  run.processes[0].threads[0].requests_served = 1;
  check_calls(run);
  CHECK(run.errors == std::vector<std::string>{"0 calls were made, but handlers ran 1 times"});

  // Each call that went unanswered may have run or not.
  for (const std::uint64_t served : {6, 7, 10, 11}) {
    run = example_run();
    run.processes[0].threads[0].requests_served = served;
    run.processes[1].threads[0].calls_made = 10;
    run.processes[1].threads[0].calls_unanswered = 3;
    check_calls(run);
    CHECK(run.errors.empty() == (served == 7 || served == 10));
  }
}

TEST_CASE("a stage waits for each thread once, and not for a process that is gone") {
  const Plan plan = plan_of("small_rpc_tput", {{"num_processes", "3"}, {"num_threads", "2"}});
  Collector collector(plan, {});
  CHECK(collector.begin(Stage::kDrained).drain == Drain::kWait);
  for (const int process : {0, 0, 1}) collector.add(process, Reached{Stage::kDrained});
  collector.add(1, Reached{Stage::kMeasured});
  collector.add(2, Failure{"went away", true});

  using Threads = std::map<int, std::size_t>;
  CHECK(collector.begin(Stage::kDrained).drain == Drain::kCountAsFailed);
  CHECK(collector.behind() == Threads{{1, 1}});
  collector.begin(Stage::kReported);
  CHECK(collector.behind() == Threads{{0, 2}, {1, 2}});
  CHECK(collector.take().errors == std::vector<std::string>{"process 2 went away"});
}

TEST_CASE("latency is the round trip plus the handler, and thinking only lowers the rate") {
  std::vector<Duration> sample_times;
  const RunRecord run =
      simulated("latency", {{"sim_rtt_us", "100"}, {"handler_us", "50"}, {"test_ms", "50"}},
                [&](const Sample&, Duration time) { sample_times.push_back(time); });
  CHECK(is_near(median_us(run), 150, 0.03));
  CHECK(is_near(sample_times.back().count(), 50e6, 0.03));
  CHECK(sample_times.size() == 10);

  const RunRecord paused =
      simulated("latency", {{"sim_rtt_us", "100"}, {"think_us", "400"}, {"test_ms", "50"}});
  CHECK(is_near(median_us(paused), 100, 0.03));
  CHECK(is_near(total_of(paused).completed, 100, 0.05));
}

TEST_CASE("a closed loop keeps its whole window outstanding") {
  const SettingTexts slow_network{{"sim_rtt_us", "1000"}, {"test_ms", "50"}, {"cc", "none"}};
  SettingTexts flags = slow_network;
  flags["window_size"] = "7";
  CHECK(is_near(total_of(simulated("server_rate", flags)).completed, 7 * 50, 0.03));
  flags = slow_network;
  flags.insert({{"batch_size", "3"}, {"concurrency", "4"}});
  CHECK(is_near(total_of(simulated("small_rpc_tput", flags)).completed, 2 * 12 * 50, 0.03));
}

TEST_CASE("an open loop holds its rate, and times a call from when it was due") {
  const RunRecord light = simulated("server_rate", {{"rate", "100000"}, {"test_ms", "30"}});
  CHECK(is_near(total_of(light).completed, 3000, 0.06));
  CHECK(median_us(light) < 10);

  // The server does a tenth of the load, so the call that ends at time t was due at t / 10. The
  // 1,024 calls that may be outstanding would account for only 10 ms.
  const RunRecord overload =
      simulated("server_rate",
                {{"rate", "1000000"}, {"handler_us", "10"}, {"test_ms", "50"}, {"warmup_ms", "0"}});
  CHECK(is_near(to_us(total_of(overload).latency.quantile(1)), 45'000, 0.1));
}

TEST_CASE("--expect_overload offers its whole rate, and completes only what is in time") {
  for (const char* handler : {"inline", "workers"}) {
    CAPTURE(handler);
    // Ten times the capacity, and twice the calls that another open loop may have outstanding.
    const RunRecord run = simulated("server_rate", {{"expect_overload", "on"},
                                                    {"rate", "100000"},
                                                    {"timeout_ms", "20"},
                                                    {"handler", handler},
                                                    {"workers", "1"},
                                                    {"handler_us", "100"},
                                                    {"warmup_ms", "30"},
                                                    {"test_ms", "60"}});
    const Tally total = total_of(run);
    CHECK(is_near(total.offered, 6000, 0.05));
    CHECK(is_near(total.completed + total.refused + total.missed_deadline, 6000, 0.35));
    CHECK(total.completed < 900);
    CHECK(total.failed == 0);
    CHECK_THAT(codes_of(run), has_text("overloaded"));
  }
}

TEST_CASE("--expect_overload tells refused calls from late ones, and stops at any other failure") {
  SettingTexts flags{
      {"expect_overload", "on"}, {"rate", "200000"}, {"timeout_ms", "0.3"}, {"test_ms", "10"}};
  const auto total_with = [&flags](SettingTexts more) {
    more.insert(flags.begin(), flags.end());
    return total_of(simulated("server_rate", more));
  };
  const Tally light = total_with({});
  CHECK(is_near(light.completed, light.offered, 0.01));
  CHECK(light.refused + light.missed_deadline == 0);

  const Tally crowded = total_with({{"max_pending_calls", "1"}, {"sim_rtt_us", "45"}});
  CHECK(is_near(crowded.refused, 0.9 * crowded.offered, 0.05));
  CHECK(crowded.missed_deadline == 0);

  const Tally far = total_with({{"sim_rtt_us", "400"}});
  CHECK(far.completed == 0);
  CHECK(is_near(far.missed_deadline + far.refused, far.offered, 0.05));
  CHECK(far.missed_deadline > 0);

  HalfARun unserved(1, "server_rate", flags);
  CHECK(unserved.call_for_a_while().failed > 0);
  CHECK_THAT(unserved.failure, has_text("a call to process 0 failed"));
}

TEST_CASE("--expect_overload counts an answer that the library delivers after the deadline") {
  HalfARun run(1, "isolation",
               {{"expect_overload", "on"}, {"rate", "1250"}, {"timeout_ms", "0.05"}});
  run.peer.serve(0, [&run](Request request) {
    request.respond();
    run.own.stall(100us);
  });
  const Tally tally = run.call_for_a_while();
  CHECK(tally.latency.count() == 1);
  CHECK(tally.missed_deadline == 1);
  CHECK(tally.completed == 0);
}

TEST_CASE("the victim calls on a fixed schedule, whatever is outstanding") {
  HalfARun run(1, "isolation", {{"rate", "10000"}});
  std::vector<Request> held;
  std::vector<Time> arrivals;
  run.peer.serve(0, [&](Request request) {
    held.push_back(std::move(request));
    arrivals.push_back(run.peer.now());
  });
  run.call_for_a_while();
  REQUIRE(arrivals.size() >= 9);
  for (std::size_t call = 1; call < arrivals.size(); ++call) {
    CHECK(is_near(to_us(arrivals[call] - arrivals[call - 1]), 100, 0.01));
  }
}

TEST_CASE("isolation times only the victim, and counts the greedy client apart") {
  for (const std::string kind : {"workers", "bulk", "memory", "slots", "none"}) {
    CAPTURE(kind);
    const RunRecord run = simulated("isolation", {{"greedy", kind},
                                                  {"greedy_concurrency", "8"},
                                                  {"greedy_req_size", "100000"},
                                                  {"greedy_sessions", "2"},
                                                  {"handler_us", "20"},
                                                  {"rate", "2000"},
                                                  {"warmup_ms", "0"},
                                                  {"test_ms", "10"}});
    const Tally victim = total_of(run, "victim");
    const Tally greedy = total_of(run, "greedy");
    CHECK(is_near(victim.completed, 19, 0.11));
    CHECK(total_of(run).latency.count() == victim.completed);
    CHECK((greedy.completed > 8) == (kind == "workers" || kind == "bulk"));
    CHECK(greedy.payload_bytes == greedy.completed * 100'032);
    CHECK_THAT(codes_of(run), !has_text("too_short"));
    CHECK(run.processes[2].threads[0].sessions.size() == (kind == "none" ? 0 : 2));
    if (kind != "memory" && kind != "slots") continue;
    CHECK(greedy.offered == 8);
    CHECK(run.processes[0].threads[0].tally.counters.pool_bytes >= 8 * 100'000);
    CHECK(run.processes[0].threads[0].requests_served ==
          run.processes[1].threads[0].calls_made + 8);
  }
}

TEST_CASE("a greedy client that is refused tries again, and does not fail the run") {
  const RunRecord run = simulated("isolation", {{"greedy", "bulk"},
                                                {"greedy_req_size", "10000"},
                                                {"max_pending_calls", "4"},
                                                {"test_ms", "5"}});
  const Tally greedy = total_of(run, "greedy");
  CHECK(is_near(greedy.refused, 12 * 5, 0.25));
  CHECK(greedy.completed > 0);
}

TEST_CASE("--calls measures exactly that many") {
  const SettingTexts flags{{"calls", "1001"}, {"num_processes", "4"}, {"window_size", "5"}};
  CHECK(total_of(simulated("server_rate", flags)).completed == 1001);
}

TEST_CASE("untimed calls count in full, and one in --time_one_in is timed") {
  const RunRecord run = simulated("server_rate", {{"calls", "8000"}, {"time_one_in", "16"}});
  const Tally total = total_of(run);
  CHECK(total.completed == 8000);
  CHECK(total.payload_bytes == 8000 * 64);
  CHECK(run.processes[1].threads[0].sessions[0].payload_bytes == total.payload_bytes);
  CHECK(is_near(total.latency.count(), 500, 0.1));
}

TEST_CASE("calls spread over the active sessions and leave the idle ones") {
  const RunRecord run = simulated(
      "server_rate", {{"sessions", "100"}, {"idle_sessions", "50"}, {"window_size", "8"}});
  CHECK(run.processes[0].threads[0].tally.counters.open_sessions == 150);
  CHECK(session_percentiles(run)["goodput_gbps"]["count"].get<int>() == 100);
  CHECK(fairness(run, "calls").get<double>() > 0.99);
}

TEST_CASE("a throttle caps the side that sends the bulk") {
  for (const char* bulk : {"req_size", "resp_size"}) {
    SettingTexts flags{{bulk, "50000"}, {"throttle", "1"}, {"throttle_fraction", "0.2"}};
    flags.insert(
        {{"req_size", "32"}, {"num_processes", "3"}, {"concurrency", "2"}, {"test_ms", "5"}});
    const Tally total = total_of(simulated("large_rpc_tput", flags));
    CHECK(is_near(total.gbps(total.counters.bytes_sent), 0.2 * 25, 0.1));
  }
}

TEST_CASE("a fan-out keeps calls outstanding to each server") {
  const RunRecord run = simulated("large_rpc_tput", {{"pattern", "fan_out"},
                                                     {"num_processes", "5"},
                                                     {"req_size", "32"},
                                                     {"sim_rtt_us", "1000"},
                                                     {"test_ms", "50"}});
  CHECK(is_near(total_of(run).completed, 4 * 50, 0.03));
  CHECK(fairness(run, "incast").get<double>() > 0.99);
}

TEST_CASE("staggered callers join and leave") {
  std::vector<double> rates;
  simulated("latency",
            {{"num_processes", "3"}, {"stagger_ms", "3"}, {"test_ms", "10"}, {"sim_rtt_us", "20"}},
            [&](const Sample& sample, Duration) {
              rates.push_back(sample.tally.per_second(sample.tally.completed));
            });
  const double alone = rates.at(1);
  CHECK(is_near(rates.at(5), 2 * alone, 0.1));
  CHECK(is_near(rates.at(8), alone, 0.1));
}

TEST_CASE("verified calls of every size survive loss, and a seed gives the same run") {
  const SettingTexts flags{{"verify", "on"},
                           {"drop_prob", "0.02"},
                           {"payload", "uniform"},
                           {"msg_size", "6000"},
                           {"test_ms", "5"}};
  const Tally first = total_of(simulated("small_rpc_tput", flags));
  CHECK(first.counters.retransmissions > 0);
  CHECK(total_of(simulated("small_rpc_tput", flags)).payload_bytes == first.payload_bytes);
}

}  // namespace
}  // namespace rpc::bench
