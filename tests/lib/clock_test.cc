// The machine's clock, and a sleep by it, across a suspend.
#include <sys/eventfd.h>

#include <chrono>
#include <future>

#include "lib/endpoint/waiter.h"
#include "lib/time/loop_clock.h"
#include "tests/support/catch.h"

namespace rpc::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("time goes on from where it was, for every thread, when the counter is reset") {
  const detail::Clock clock(nullptr);
  detail::LoopClock loop(clock);
  const Time before = loop.refresh();
  detail::Clock::shift(-1h);
  REQUIRE(clock.now() < before);
  CHECK(loop.refresh() >= before);
  CHECK(clock.now() >= before);
  CHECK(loop.refresh() < before + 30min);
}

TEST_CASE("a sleep ends on time after the clock has jumped past an earlier sleep's timer") {
  const net::FileDescriptor wake(eventfd(1, EFD_NONBLOCK));
  detail::Waiter waiter(detail::WaitMode::kEpoll, wake.get(), -1);
  waiter.sleep(Time(1s), 1h);
  eventfd_t count = 0;
  REQUIRE(eventfd_read(wake.get(), &count) == 0);
  auto sleep = std::async(std::launch::async, [&] { waiter.sleep(Time(2h), 1ms); });
  CHECK(sleep.wait_for(30s) == std::future_status::ready);
  eventfd_write(wake.get(), 1);
}

}  // namespace
}  // namespace rpc::test
