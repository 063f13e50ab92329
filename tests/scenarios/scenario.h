// One seeded run of a few endpoints through calls, faults and calm.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>

#include "librpc/sim.h"

namespace rpc::test::scenarios {

struct ScenarioOptions {
  std::uint64_t seed = 1;
  /// Gets a line for each action and datagram.
  std::ostream* trace = nullptr;
  /// Sees each datagram first. It returns false for one that it has dealt with.
  absl::AnyInvocable<bool(sim::Network&, const sim::Datagram&)> tamper = nullptr;
};

/// How often each thing happened, to show what the scenarios reach.
using Tally = std::map<std::string, std::uint64_t, std::less<>>;

struct Verdict {
  /// The first rule that was broken; empty if none was.
  std::string violation;
  /// Depends on the time and size of every datagram.
  std::uint64_t fingerprint = 0;
  Tally tally;
};

Verdict run_scenario(ScenarioOptions options);

}  // namespace rpc::test::scenarios
