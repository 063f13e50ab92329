// One seeded session that carries many calls or huge ones both ways, through faults that must fail
// none of them.
#pragma once

#include <cstdint>
#include <iosfwd>

#include "tests/scenarios/scenario.h"

namespace rpc::test::scenarios {

struct LongScenarioOptions {
  std::uint64_t seed = 1;
  /// Gets a line for each action and datagram.
  std::ostream* trace = nullptr;
  /// In both directions together, nested calls included.
  std::uint64_t calls = 0;
  std::uint64_t slots = 1024;
  bool packing = true;
  /// The first half of the calls meets no faults, so that long runs of packets arrive unbroken.
  bool starts_calm = false;
  std::int64_t max_message_bytes = 30'000;
  /// The share of messages that are within a factor of two of `max_message_bytes`.
  double large_share = 0;
  /// In the worst rounds, the share of calls that have a timeout. Half as many are cancelled.
  double impatient_share = 0.2;
  /// Caps the calls that each side has under way or waiting.
  std::uint64_t most_pending = 5000;
};

/// Its tally has the "seconds" that passed, and the "packets" and "requests" of whichever side sent
/// or handled fewer.
Verdict run_long_scenario(const LongScenarioOptions& options);

}  // namespace rpc::test::scenarios
