#include "report/report.h"

#include <absl/strings/str_replace.h>

#include "benchmarks/rpc-bench/cluster/messages.h"
#include "benchmarks/rpc-bench/run/baseline.h"
#include "benchmarks/rpc-bench/tools/saved_report.h"
#include "report/summary.h"
#include "tests/benchmarks/support.h"

namespace rpc::bench {
namespace {

// The whole run is also its one sample.
Json example_report(const RunRecord& run) {
  const Tally total = total_of(run);
  Json report = build_report(run);
  report["samples"].push_back(sample_json({0, total, 1 << 21}, total.elapsed));
  return report;
}

SavedReport saved(const RunRecord& run) {
  return parse_report("run.json", to_json_text(example_report(run)));
}

// Repetitions of the example, which completed these numbers of calls.
std::vector<SavedReport> runs_with(std::initializer_list<std::uint64_t> completed,
                                   std::int64_t request_bytes = 32) {
  std::vector<SavedReport> reports;
  for (const std::uint64_t calls : completed) {
    RunRecord run = example_run();
    run.config.front().value = request_bytes;
    run.processes[1].threads[0].tally.completed = calls;
    reports.push_back(saved(run));
  }
  return reports;
}

// The shell test `bench_golden` checks that all of the golden report is still in this one.
TEST_CASE("print the report behind the golden one", "[.golden]") {
  RunRecord run = example_run();
  run.processes[1].threads[0].shares_cpu = true;
  for (ProcessRecord& process : run.processes)
    process.threads[0].facts.push_back({"link_gbps", 0.0});
  Tally echo{.elapsed = std::chrono::seconds(1), .completed = 2000, .payload_bytes = 128'000};
  echo.latency.record(Duration(25), 1900);
  echo.latency.record(Duration(50), 100);
  Json report = example_report(run);
  report["baseline"] = baseline_json("rpc-floor-udp", tally_json(echo));
  std::fputs(to_json_text(report).c_str(), stdout);
}

TEST_CASE("a process's record reaches process 0 whole") {
  const RunRecord run = simulated("large_rpc_tput", {{"req_size", "9000"}, {"drop_prob", "0.01"}});
  RunRecord merged = run;
  for (ProcessRecord& process : merged.processes) {
    process = std::get<ProcessRecord>(decode(encode(process)));
  }
  const auto exact_part = [](const RunRecord& record) {
    SavedReport report = saved(record);
    // A histogram travels as its buckets, so its mean is theirs.
    std::erase_if(report.results, [](const auto& result) { return result.name.ends_with("mean"); });
    return to_csv(std::vector{report});
  };
  CHECK(exact_part(merged) == exact_part(run));
  CHECK_THROWS(decode("[99,[]]"));
  CHECK_THROWS(decode("GET / HTTP/1.1"));
}

TEST_CASE("compare calls a change a regression only beyond the threshold and the spread") {
  const auto is_worse = [](auto before, auto after, double threshold = 5) {
    return compare(runs_with(before), runs_with(after), threshold).has_regression;
  };
  using Calls = std::initializer_list<std::uint64_t>;
  CHECK(is_worse(Calls{1000, 1010}, Calls{900, 910}));
  CHECK_FALSE(is_worse(Calls{1000, 1010}, Calls{900, 910}, 15));
  CHECK_FALSE(is_worse(Calls{900, 1100}, Calls{800, 1000}));
  CHECK_FALSE(is_worse(Calls{900, 910}, Calls{1000, 1010}));
}

TEST_CASE("one wild interval of a lone run does not hide a regression") {
  std::vector<SavedReport> after = runs_with({500});
  after.front().series["rpcs_per_second"] = {490, 500, 9000, 510, 0};
  CHECK(compare(runs_with({1000}), after, 5).has_regression);
  after.front().series["rpcs_per_second"] = {0, 50, 500, 950, 1000};
  CHECK_FALSE(compare(runs_with({1000}), after, 5).has_regression);
}

TEST_CASE("compare lists what differs, and fails a run that was not clean") {
  RunRecord other = example_run();
  other.config.front().value = std::int64_t{64};
  other.processes[1].host = {{"hostname", std::string("second")}};
  other.errors = {"process 1 went away"};
  const Comparison outcome = compare(runs_with({1000}), std::vector{saved(other)}, 5);
  CHECK_THAT(outcome.text, has_text("32 -> 64"));
  CHECK_THAT(outcome.text, has_text("example -> example, second"));
  CHECK_THAT(outcome.text, !has_text("think_us"));
  CHECK(outcome.has_regression);
}

TEST_CASE("compare matches the cells of two sweeps") {
  const std::vector before{runs_with({1000}, 32).front(), runs_with({500}, 64).front()};
  CHECK_FALSE(compare(before, std::vector{before[1], before[0]}, 5).has_regression);
  CHECK(compare(before, std::vector{before[0], runs_with({400}, 64).front()}, 5).has_regression);
  CHECK_THROWS_WITH(compare(before, runs_with({1000}, 8), 5),
                    has_text("vary --req_size, and none"));

  // One side may be part of the other, as a sweep that was cut short or later extended is.
  CHECK_THAT(compare(before, runs_with({1000}), 5).text, has_text("64\nREGRESSION: B has no such"));
  CHECK_FALSE(compare(runs_with({1000}), before, 5).has_regression);
}

TEST_CASE("a run of A that broke off does not hide a regression") {
  std::vector<SavedReport> before = runs_with({1000, 1010, 0});
  before.back().errors = {"process 1 went away"};
  CHECK(compare(before, runs_with({700, 710}), 5).has_regression);
}

TEST_CASE("compare lists a setting of one thread, but not a new port") {
  RunRecord first = example_run();
  RunRecord second = first;
  first.processes[1].threads[0].facts = {{"address", std::string("10.0.0.2:40001")}};
  second.processes[1].threads[0].facts = {{"address", std::string("10.0.0.2:40002")}};
  second.processes[1].threads[0].settings[0].value = std::int64_t{9000};
  const std::string text = compare(std::vector{saved(first)}, std::vector{saved(second)}, 5).text;
  CHECK_THAT(text, has_text("thread.config.mtu"));
  CHECK_THAT(text, !has_text("address"));
}

TEST_CASE("a table has the same columns whatever was measured") {
  const auto header = [](const RunRecord& run) {
    const std::string table = to_csv(std::vector{saved(run)});
    return table.substr(0, table.find('\n'));
  };
  RunRecord untimed = example_run();
  untimed.processes[1].threads[0].tally.latency = {};
  CHECK(header(untimed) == header(example_run()));
}

TEST_CASE("text from a report stays text in a table and in a page") {
  RunRecord run = example_run();
  run.processes[0].host = run.processes[1].host = {{"hostname", std::string("=A1,\"x\"")}};
  run.config.push_back({"numa_node", std::int64_t{-1}});
  run.processes[0].threads[0].facts = run.processes[1].threads[0].facts = {
      {"numa_node", std::int64_t{-1}}, {"version", std::string("-1+1")}};
  run.errors = {"</script><img src=x> /*page script*/ \xFF"};
  const std::vector reports{saved(run)};
  CHECK_THAT(to_csv(reports), has_text(R"(,"'=A1,""x""",)"));
  CHECK_THAT(to_csv(reports), has_text(",-1,"));
  CHECK_THAT(to_csv(reports), has_text(",-1,'-1+1\n"));
  CHECK(to_html(reports).find("<img") == std::string::npos);
  CHECK(to_html(reports).find("\\u003cimg src=x> /*page script*/") != std::string::npos);
}

TEST_CASE("a report reads the same after a tool has rewritten its numbers") {
  RunRecord run = example_run();
  run.config.front().value = std::int64_t{1'000'000};
  run.processes[0].host.push_back({"memory_bytes", std::int64_t{1'000'000}});
  const std::string text = to_json_text(example_report(run));
  const SavedReport original = parse_report("a.json", text);
  for (const std::string& rewritten :
       {absl::StrReplaceAll(text, {{" 1000000,", " 1000000.0,"}, {" 1000000\n", " 1e6\n"}}),
        absl::StrReplaceAll(text, {{".0,", ","}})}) {
    REQUIRE(rewritten != text);
    const SavedReport report = parse_report("b.json", rewritten);
    CHECK(to_csv(std::vector{report}) == to_csv(std::vector{original}));
    CHECK(report.series.at("rpcs_per_second") == std::vector{1000.0});
  }
}

TEST_CASE("what was not measured is not shown as 0") {
  RunRecord run = example_run();
  Histogram& rtt = run.processes[1].threads[0].tally.rtt;
  rtt.record(Duration::zero(), 90);
  CHECK_THAT(summarize(build_report(run)), has_text("packet round trip too short to measure"));
  CHECK_FALSE(saved(run).result("rtt_us.mean"));
  rtt.record(Duration(50), 10);
  CHECK_THAT(summarize(build_report(run)), has_text("packet round trip p50 -, p99 0.0500"));
  CHECK_FALSE(saved(run).result("rtt_us.p50"));
  CHECK(saved(run).result("rtt_us.p99") == 0.05);

  CHECK_THAT(summarize(build_report(run)), has_text("0 corrupted, 0 duplicated"));
  std::ranges::find(run.config, "verify", &ConfigEntry::name)->value = false;
  CHECK_THAT(summarize(build_report(run)), has_text("not verified") && !has_text("0 corrupted"));
  run.processes.pop_back();
  CHECK_THAT(summarize(build_report(run)), has_text("served") && !has_text("0 RPCs/s"));
}

TEST_CASE("the summary says how much of the direct transfers their senders copied") {
  RunRecord run = example_run();
  CHECK_THAT(summarize(build_report(run)), !has_text("cooperative copy"));
  const double seconds = build_report(run)["results"]["measured_seconds"];
  run.processes[1].threads[0].tally.counters.cooperative_copy_bytes =
      static_cast<std::uint64_t>(seconds * 5e9);
  CHECK_THAT(summarize(build_report(run)), has_text("cooperative copy  40.0 Gbit/s"));
}

TEST_CASE("a link of unknown speed is null in a report") {
  RunRecord run = example_run();
  run.processes[0].threads[0].facts = {{"link_gbps", 0.0}};
  run.processes[1].threads[0].facts = {{"link_gbps", 25.0}};
  const std::string text = to_json_text(example_report(run));
  CHECK_THAT(text, has_text("\"link_gbps\": null"));
  CHECK_THAT(text, has_text("\"link_gbps\": 25.0"));
  CHECK(text.find("\"link_gbps\": 0") == std::string::npos);
}

}  // namespace
}  // namespace rpc::bench
