// The table of rpc-peers.
#include <absl/strings/str_replace.h>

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

}  // namespace
}  // namespace rpc::peers
