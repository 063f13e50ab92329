#include "lib/packet/liveness.h"

#include <chrono>
#include <utility>

#include "tests/support/catch.h"

namespace rpc::test {

TEST_CASE("a link that falls idle during an outage backs off from where it was") {
  using namespace std::chrono_literals;
  detail::LinkConfig config;
  config.busy_probe_interval = 50ms;
  config.idle_timeout = 10min;
  const Duration timeout = 10ms;
  const Time heard_at(1s);
  detail::Liveness liveness;
  liveness.heard(heard_at);
  Time now = heard_at;
  const auto probe = [&](bool is_busy) {
    const Time before = std::exchange(now, liveness.probe_at(heard_at, timeout, is_busy, config));
    liveness.probed(now, 0, is_busy, config);
    return now - before;
  };

  for (int count = 0; count < 10; ++count) CHECK(probe(true) <= config.busy_probe_interval);
  const Duration silence = now - heard_at;
  CHECK(probe(false) == silence);
  CHECK(probe(false) == 2 * silence);
}

}  // namespace rpc::test
