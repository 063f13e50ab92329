#include "tests/scenarios/scenario.h"

#include <cstddef>
#include <cstdint>
#include <sstream>

#include "librpc/log.h"
#include "tests/scenarios/seeds.h"
#include "tests/support/catch.h"
#include "tests/support/pattern.h"

namespace rpc::test::scenarios {
namespace {

constexpr std::uint64_t kQuickSeeds = 1000;

TEST_CASE("every call ends exactly once, whatever happens", "[seeds]") {
  const Seeds seeds = chosen_seeds("RPC_SEEDS", kQuickSeeds);
  Tally tally = run_seeds(seeds, "[seeds]", [](std::uint64_t seed, std::ostream* trace) {
    return run_scenario({.seed = seed, .trace = trace});
  });
  if (seeds.count() < kQuickSeeds) return;

  // The checks mean little unless the scenarios get this far.
  for (const char* what : {"none",
                           "cancelled",
                           "deadline_exceeded",
                           "not_executed",
                           "unknown",
                           "refused",
                           "overloaded",
                           "session_closed",
                           "shutting_down",
                           "peer_silent",
                           "peer_restarted",
                           "peer_unreachable",
                           "transport_failed",
                           "drained",
                           "cut",
                           "retransmissions",
                           "duplicate_requests",
                           "messages_delayed",
                           "messages_evicted",
                           "marked_packets",
                           "placed bodies",
                           "rejected",
                           "too small a buffer",
                           "direct_transfers",
                           "direct_fallbacks",
                           "streams",
                           "stream_credit_waits",
                           "security plaintext",
                           "security psk",
                           "security certificate",
                           "flipped",
                           "truncated",
                           "replayed",
                           "reflected",
                           "unauthenticated_packets"}) {
    INFO(what);
    CHECK(tally[what] > 0);
  }
}

TEST_CASE("seeds that have failed before pass") {
  set_logger(nullptr);
  const std::uint64_t seed = GENERATE(247253, 256607, 637686, 686029, 900583, 984907, 1313571);
  CAPTURE(seed);
  CHECK_THAT(run_scenario({.seed = seed}).violation, Catch::Matchers::Equals(""));
}

TEST_CASE("a seed replays exactly") {
  set_logger(nullptr);
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    CHECK(run_scenario({.seed = seed}).fingerprint == run_scenario({.seed = seed}).fingerprint);
  }
  CHECK(run_scenario({.seed = 1}).fingerprint != run_scenario({.seed = 2}).fingerprint);
}

TEST_CASE("a seed's trace is the same each time, under every kind of security") {
  set_logger(nullptr);
  const auto trace_of = [](std::uint64_t seed) {
    std::ostringstream trace;
    run_scenario({.seed = seed, .trace = &trace});
    return trace.str();
  };
  const std::uint64_t seed = GENERATE(2, 3, 5);
  CHECK(same_bytes(as_bytes(trace_of(seed)), as_bytes(trace_of(seed))));
}

TEST_CASE("the scenarios catch a message that changes on its way") {
  set_logger(nullptr);
  const auto corrupt = [](sim::Network& network, const sim::Datagram& datagram) {
    // Whatever the format, the middle of a large datagram is payload or padding.
    if (datagram.data.size() < 1000) return true;
    Buffer changed(datagram.data.begin(), datagram.data.end());
    changed[changed.size() / 2] ^= std::byte{1};
    network.inject(datagram.from, datagram.to, changed);
    return false;
  };
  bool is_caught = false;
  for (std::uint64_t seed = 1; seed <= 50 && !is_caught; ++seed) {
    is_caught =
        run_scenario({.seed = seed, .tamper = corrupt}).violation.ends_with("wrong request");
  }
  CHECK(is_caught);
}

}  // namespace
}  // namespace rpc::test::scenarios
