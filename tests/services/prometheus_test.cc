#include "librpc/prometheus.h"

#include <absl/strings/str_split.h>

#include <map>
#include <string>
#include <vector>

#include "tests/services/fixture.h"

namespace rpc::test::services {
namespace {

absl::StatusOr<std::string> page_with_label(const std::string& name, const std::string& value) {
  return to_prometheus(std::vector<LabeledStats>{{{{name, value}}, {}}});
}

}  // namespace

TEST_CASE("Counters, levels and times have Prometheus's names, types and units") {
  EndpointStats stats;
  stats.counters.calls_started = 18'000'000'000'000'000'000U;
  stats.counters.open_sessions = 3;
  stats.counters.busy_ns = 10'000'500'000;
  const std::string page = to_prometheus(stats);
  CHECK_THAT(page, has_text("# HELP librpc_calls_started_total Calls accepted\n"
                            "# TYPE librpc_calls_started_total counter\n"
                            "librpc_calls_started_total 18000000000000000000\n"));
  CHECK_THAT(page, has_text("# TYPE librpc_open_sessions gauge\nlibrpc_open_sessions 3\n"));
  CHECK_THAT(page, has_text("\nlibrpc_busy_seconds_total 10.0005\n"));
  CHECK_THAT(page, has_text("\nlibrpc_rate_limited_seconds_total 0\n"));
}

TEST_CASE("Histogram buckets are cumulative, and include their bounds") {
  EndpointStats stats;
  for (const Duration latency : std::vector<Duration>{0ns, 1us, 1100ns, 3ms, 100s}) {
    stats.call_latency.record(latency);
  }
  const std::string page = to_prometheus(stats);
  CHECK_THAT(page, has_text("# TYPE librpc_call_latency_seconds histogram\n"));
  for (const std::string line :
       {R"(bucket{le="0.0000001"} 1)", R"(bucket{le="0.000001"} 2)", R"(bucket{le="0.000002"} 3)",
        R"(bucket{le="0.002"} 3)", R"(bucket{le="0.005"} 4)", R"(bucket{le="50"} 4)",
        R"(bucket{le="+Inf"} 5)", "sum 100.0030021", "count 5"}) {
    CHECK_THAT(page, has_text("\nlibrpc_call_latency_seconds_" + line + "\n"));
  }
}

TEST_CASE_METHOD(Fixture, "One page holds several endpoints, with each name's samples together") {
  server.serve(1, [](Request request) { request.respond(); });
  for (int call = 0; call < 200; ++call) REQUIRE(session.call_and_wait(1, Bytes()).ok());
  const std::vector<LabeledStats> endpoints = {
      {{{"side", "client"}}, client.stats()},
      {{{"side", "server"}, {"rack", "7"}}, server.stats()}};
  const std::string page = must(to_prometheus(endpoints));
  CHECK_THAT(page, has_text("librpc_calls_succeeded_total{side=\"client\"} 200\n"
                            "librpc_calls_succeeded_total{rack=\"7\",side=\"server\"} 0\n"));
  CHECK_THAT(page,
             has_text("librpc_call_latency_seconds_bucket{side=\"client\",le=\"0.000005\"} 0\n"));
  CHECK(endpoints[0].stats.call_latency.count() > 0);

  std::map<std::string, int> headings;
  std::string family;
  for (const absl::string_view part : absl::StrSplit(page, '\n', absl::SkipEmpty())) {
    const std::string line(part);
    if (line.starts_with("# TYPE ")) ++headings[family = line.substr(7, line.rfind(' ') - 7)];
    if (!line.starts_with('#')) REQUIRE(line.starts_with(family));
  }
  CHECK(headings.size() == counter_specs().size() + 6);
  for (const auto& [name, count] : headings) REQUIRE(count == 1);
}

TEST_CASE("A label's value stays text") {
  CHECK_THAT(must(page_with_label("job", "a\"} 1\nevil{x=\"\\ é😀")),
             has_text(R"(librpc_polls_total{job="a\"} 1\nevil{x=\"\\ é😀"} 0)"));
}

TEST_CASE("Labels that Prometheus would reject are errors") {
  for (const char* name : {"", "1st", "a-b", "a b", "le", "__name__", "é"}) {
    CHECK_THAT(page_with_label(name, "x").status().ToString(), has_text("label's name"));
  }
  for (const char* value :
       {"\xff", "\x80", "\xc3", "\xc3(", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    CHECK_THAT(page_with_label("job", value).status().ToString(), has_text("not UTF-8"));
  }
  const std::vector<LabeledStats> twins = {{{{"job", ""}}, {}}, {}};
  CHECK_THAT(to_prometheus(twins).status().ToString(), has_text("same labels"));
}

}  // namespace rpc::test::services
