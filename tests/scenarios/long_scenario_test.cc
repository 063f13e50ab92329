#include "tests/scenarios/long_scenario.h"

#include <array>
#include <cstdint>

#include "tests/scenarios/seeds.h"
#include "tests/support/catch.h"

namespace rpc::test::scenarios {
namespace {

constexpr std::uint64_t kUsualCalls = 320'000;
constexpr std::uint64_t kUsualMegabytes = 20;
constexpr std::uint64_t kUsualLargeSeeds = 3;

/// Consecutive seeds take turns, so that any four cover them all.
constexpr std::array<LongScenarioOptions, 4> kShapes = {{
    {.slots = 1024, .packing = false, .starts_calm = true},
    {.slots = 1, .packing = true},
    {.slots = 4096, .packing = true},
    {.slots = 2, .packing = false},
}};

TEST_CASE("a session outlasts its counters and clocks", "[long]") {
  const std::uint64_t calls = chosen_number("RPC_LONG_CALLS", kUsualCalls);
  const Seeds seeds = chosen_seeds("RPC_LONG_SEEDS", kShapes.size());
  run_seeds(seeds, "[long]", [&](std::uint64_t seed, std::ostream* trace) {
    LongScenarioOptions options = kShapes[seed % kShapes.size()];
    options.seed = seed;
    options.trace = trace;
    options.calls = calls;
    options.large_share = 0.0005;
    Verdict verdict = run_long_scenario(options);
    if (verdict.violation.empty() && calls >= kUsualCalls) {
      // The checks mean little unless the scenario gets this far.
      CHECK(verdict.tally["packets"] > 2 * 65'536);
      CHECK(verdict.tally["requests"] > 2 * 65'536);
      CHECK(verdict.tally["seconds"] > 75 * 60);
      for (const char* what : {"retransmissions", "cancelled", "deadline_exceeded"}) {
        INFO(what);
        CHECK(verdict.tally[what] > 0);
      }
      CHECK(verdict.tally.contains("security plaintext") ==
            (verdict.tally["unauthenticated_packets"] == 0));
    }
    return verdict;
  });
}

TEST_CASE("messages of many megabytes arrive whole through faults", "[large]") {
  const std::uint64_t megabytes = chosen_number("RPC_LARGE_MEGABYTES", kUsualMegabytes);
  const Seeds seeds = chosen_seeds("RPC_LARGE_SEEDS", kUsualLargeSeeds);
  Tally tally = run_seeds(seeds, "[large]", [&](std::uint64_t seed, std::ostream* trace) {
    return run_long_scenario({.seed = seed,
                              .trace = trace,
                              .calls = 12,
                              .slots = 4,
                              .max_message_bytes = static_cast<std::int64_t>(megabytes << 20),
                              .large_share = 0.4,
                              .impatient_share = 1,
                              .most_pending = 3});
  });
  if (seeds.count() < kUsualLargeSeeds || megabytes < kUsualMegabytes) return;
  CHECK(tally["cancelled"] + tally["deadline_exceeded"] > 0);
  CHECK(tally["megabytes"] > 5 * megabytes);
  CHECK(tally["retransmissions"] > 0);
  CHECK(tally["unauthenticated_packets"] > 0);
}

}  // namespace
}  // namespace rpc::test::scenarios
