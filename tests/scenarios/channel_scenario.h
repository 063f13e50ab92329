// One seeded run of channels against servers that drain, crash and restart on a faulty network.
#pragma once

#include <cstdint>
#include <iosfwd>

#include "tests/scenarios/scenario.h"

namespace rpc::test::scenarios {

Verdict run_channel_scenario(std::uint64_t seed, std::ostream* trace);

}  // namespace rpc::test::scenarios
