#include "tests/scenarios/channel_scenario.h"

#include "tests/scenarios/seeds.h"
#include "tests/support/catch.h"

namespace rpc::test::scenarios {
namespace {

TEST_CASE("a channel repeats only what it may, whatever happens", "[channels]") {
  constexpr std::uint64_t kUsualSeeds = 200;
  const Seeds seeds = chosen_seeds("RPC_CHANNEL_SEEDS", kUsualSeeds);
  Tally tally = run_seeds(seeds, "[channels]", run_channel_scenario);
  CHECK(run_channel_scenario(seeds.first, nullptr).fingerprint ==
        run_channel_scenario(seeds.first, nullptr).fingerprint);
  if (seeds.count() < kUsualSeeds) return;

  // The checks mean little unless the scenarios get this far.
  for (const char* what : {"none",
                           "cancelled",
                           "deadline_exceeded",
                           "rejected",
                           "not_executed",
                           "unknown",
                           "peer_silent",
                           "peer_restarted",
                           "peer_unreachable",
                           "shutting_down",
                           "drained",
                           "cut",
                           "retried",
                           "hedged",
                           "retries denied",
                           "ran again",
                           "returned",
                           "children",
                           "abandoned",
                           "placed bodies",
                           "too small a buffer",
                           "direct_transfers",
                           "direct_fallbacks",
                           "streams"}) {
    INFO(what);
    CHECK(tally[what] > 0);
  }
}

}  // namespace
}  // namespace rpc::test::scenarios
