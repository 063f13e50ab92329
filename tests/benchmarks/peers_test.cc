// The table and the chart of rpc-peers.
#include <absl/strings/str_replace.h>

#include "benchmarks/peers/driver/chart.h"
#include "benchmarks/peers/driver/results.h"
#include "tests/support/catch.h"

namespace rpc::peers {
namespace {

using test::has_text;

Round round_of(const Row& row, double ours, double theirs) {
  const Metric metric = row.ratio.ours.metric;
  const std::vector<std::string> names = row.contenders();
  return {{names.at(0), {{metric, ours}}}, {names.at(1), {{metric, theirs}}}};
}

std::string without_blanks(const std::string& text) {
  return absl::StrReplaceAll(text, {{" ", ""}});
}

TEST_CASE("a ratio is the median over the rounds of one state") {
  const Row row = compare("shm", "rate", "peer", "peer", 2.5);
  Results results;
  // The medians of the two sides would give 3.
  results.add(row, Distance::kNear, round_of(row, 2, 1));
  results.add(row, Distance::kNear, round_of(row, 6, 2));
  results.add(row, Distance::kNear, round_of(row, 8, 4));
  results.add(row, Distance::kFar, round_of(row, 5, 1));
  CHECK_THAT(without_blanks(results.table({row})),
             has_text("|6.00|2.00|2.00MISSED|3|5.00|1.00|5.00met|1|"));
}

TEST_CASE("a row of --other has a target only under a known label") {
  const Row row = other_row("dpdk", "latency", "erpc", "command");
  Results results;
  results.add(row, Distance::kFar, round_of(row, 1, 2));
  CHECK_THAT(without_blanks(results.table({row})), has_text("|<=1|-|-|-|0|1.00|2.00|0.500met|1|"));
  CHECK_FALSE(other_row("dpdk", "latency", "mine", "command").target);
}

TEST_CASE("the chart has one bar for each contender, as long as its median") {
  const std::vector rows{compare("udp", "rate", "ucx", "UCX tcp rate"),
                         compare("udp", "rate", "grpc", "gRPC tcp rate"),
                         compare("udp", "bulk", "bare", "bare udp bulk")};
  Results results;
  results.add(rows[0], Distance::kNear, round_of(rows[0], 7, 2));
  results.add(rows[1], Distance::kNear, round_of(rows[1], 9, 4));
  results.add(rows[2], Distance::kNear, round_of(rows[2], 77, 99));
  const std::string chart = draw_chart(results, rows, Distance::kNear);
  CHECK_THAT(chart, has_text(">librpc<") && has_text(">UCX tcp<") && has_text(">gRPC tcp<"));
  CHECK(chart.find(">librpc<") == chart.rfind(">librpc<"));
  CHECK_THAT(chart, has_text(">8.00<") && has_text(R"(class="librpc" width="200.0")"));
  CHECK_THAT(chart, has_text(">4.00<") && has_text(R"(class="peer" width="100.0")"));
  CHECK_THAT(chart, has_text(">2.00<") && has_text(R"(class="peer" width="50.0")"));
  CHECK_THAT(chart, !has_text("bare udp"));
}

TEST_CASE("the chart shows the state that has more rounds") {
  const Row row = compare("shm", "latency", "ucx", "UCX shm latency");
  Results results;
  CHECK_THROWS_WITH(draw_chart(results, {row}, Distance::kNear), has_text("nothing to chart"));
  results.add(row, Distance::kFar, round_of(row, 3, 4));
  CHECK_THAT(draw_chart(results, {row}, Distance::kNear), has_text(">3.00<"));
  results.add(row, Distance::kNear, round_of(row, 1, 2));
  CHECK_THAT(draw_chart(results, {row}, Distance::kNear), has_text(">1.00<"));
  CHECK_THAT(draw_chart(results, {row}, Distance::kFar), has_text(">3.00<"));
}

TEST_CASE("the chart shows a user's label as text, and not the command") {
  const Row row = other_row("udp", "rate", "<b>&\"\x01\xFF", "./secret rate");
  Results results;
  results.add(row, Distance::kNear, round_of(row, 1, 2));
  const std::string chart = draw_chart(results, {row}, Distance::kNear);
  CHECK_THAT(chart, has_text(">&lt;b&gt;&amp;&quot; \uFFFD<"));
  CHECK_THAT(chart, !has_text("secret"));
}

}  // namespace
}  // namespace rpc::peers
