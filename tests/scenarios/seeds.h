// Runs a scenario for each seed that the environment asks for.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <iosfwd>

#include "tests/scenarios/scenario.h"

namespace rpc::test::scenarios {

struct Seeds {
  std::uint64_t count() const { return last - first + 1; }

  const char* variable;
  std::uint64_t first;
  std::uint64_t last;
};

/// The environment variable holds SEED or FIRST-LAST. Unset, the seeds are 1 to `usual_count`.
Seeds chosen_seeds(const char* variable, std::uint64_t usual_count);

/// The number in the environment variable, or else `usual`.
std::uint64_t chosen_number(const char* variable, std::uint64_t usual);

/// Checks each verdict, and prints and returns the sum of the tallies. A lone seed is traced.
/// `tag` selects the calling test, for the hint on how to replay a failure.
Tally run_seeds(const Seeds& seeds, const char* tag,
                absl::FunctionRef<Verdict(std::uint64_t seed, std::ostream* trace)> run);

}  // namespace rpc::test::scenarios
