#include "lib/call/call_counter.h"

#include "tests/support/catch.h"

namespace rpc::test {
namespace {

TEST_CASE("a call counter stops exactly at its limit, and samples about one call in 64") {
  const std::uint64_t limit = GENERATE(1, 5, 1000);
  detail::CallCounter counter(limit);
  std::uint64_t started = 0;
  std::uint64_t sampled = 0;
  while (started < 64'000) {
    while (!counter.is_check_due() || !counter.is_full()) {
      if (counter.is_check_due()) sampled += counter.check();
      counter.count_start();
      ++started;
    }
    REQUIRE(counter.pending() == limit);
    for (std::uint64_t ends = 1 + started % limit; ends != 0; --ends) counter.count_end();
  }
  CHECK(counter.started() == started);
  CHECK(sampled > 900);
  CHECK(sampled < 1100);
}

}  // namespace
}  // namespace rpc::test
