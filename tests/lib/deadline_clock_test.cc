// When the deadlines of a burst share one reading of the clock.
#include "lib/call/deadline_clock.h"

#include <chrono>
#include <utility>

#include "benchmarks/micro/pipe.h"
#include "tests/support/catch.h"

namespace rpc::test {
namespace {

using namespace std::chrono_literals;
using detail::DeadlineClock;

TEST_CASE("the longer a burst overruns, the more deadlines read the clock after it") {
  micro::SteppedClock time;
  detail::LoopClock clock{detail::Clock(&time)};
  DeadlineClock deadlines(clock);
  // Runs bursts of one call, and returns how many were exact before one shared its reading.
  const auto count_exact = [&] {
    for (int count = 0;; ++count) {
      Time deadline;
      deadlines.begin_burst();
      deadlines.set(deadline, 1s);
      deadlines.end_burst();
      if (deadline != time.now() + 1s) return count;
    }
  };
  CHECK(count_exact() == 4096);

  const auto [overrun, exact] = GENERATE(std::pair(10us, 41), std::pair(5000us, 4096));
  Time deadline;
  deadlines.begin_burst();
  deadlines.set(deadline, 1s);
  time.advance(DeadlineClock::kQuickBurst + overrun);
  deadlines.end_burst();
  CHECK(deadline == time.now() + 1s);
  CHECK(count_exact() == exact);
}

}  // namespace
}  // namespace rpc::test
