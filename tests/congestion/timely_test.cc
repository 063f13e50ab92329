// Timely's steps, against values worked out from the patched algorithm, with its published
// parameters: alpha 0.875, beta 0.008, delta 10 Mbit/s, T_low 50 µs, T_high 500 µs, minRTT 20 µs.
#include "tests/congestion/lone_controller.h"

namespace rpc::test::congestion {
namespace {

/// At 5 Gbit/s, with a last delay of 100 µs and no gradient.
void settle(LoneController& timely) {
  timely.after(100us).ack({.delay = 100us, .acked_bytes = 1});
  for (int round = 0; round < 20; ++round)
    timely.after(20us).ack({.delay = 100us, .acked_bytes = 1});
  REQUIRE_THAT(timely.after(10us).lose().rate_gbps, near(5));
}

const SettingTexts kPublished = {
    {"timely_beta", "0.008"}, {"timely_delta_gbps", "0.01"}, {"timely_loss_cut", "0.5"}};

TEST_CASE("timely starts unpaced, asleep until T_low") {
  const LoneController timely("timely");
  CHECK(timely.limits.rate_gbps == SendLimits::kUnpaced);
  CHECK(timely.limits.window_bytes == SendLimits::kNoWindow);
  CHECK(timely.limits.wake_delay == 50us);
}

TEST_CASE("timely adds delta under T_low, once in minRTT, until it is unpaced again") {
  LoneController timely("timely", kPublished);
  settle(timely);
  CHECK_THAT(timely.after(20us).ack({.delay = 49us}).rate_gbps, near(5.01));
  CHECK_THAT(timely.after(19us).ack({.delay = 10us}).rate_gbps, near(5.01));
  CHECK_THAT(timely.after(1us).ack({.delay = 10us}).rate_gbps, near(5.02));
  CHECK(timely.limits.wake_delay == 0us);
  for (int step = 0; step < 500; ++step) timely.after(20us).ack({.delay = 10us});
  CHECK(timely.limits.rate_gbps == SendLimits::kUnpaced);
  CHECK(timely.limits.wake_delay == 50us);
}

TEST_CASE("timely multiplies by 1 - beta (1 - T_high / rtt) over T_high, once a round trip") {
  LoneController timely("timely");
  // 10 (1 - 0.8 * 0.5), then 6 (1 - 0.8 * 0.2)
  CHECK_THAT(timely.after(1ms).ack({.delay = 1ms}).rate_gbps, near(6));
  CHECK_THAT(timely.same_flight_after(100us).ack({.delay = 1ms}).rate_gbps, near(6));
  CHECK_THAT(timely.after(1ms).ack({.delay = 625us}).rate_gbps, near(5.04));
  for (int round = 0; round < 10; ++round) timely.after(1s).ack({.delay = 1s});
  CHECK_THAT(timely.limits.rate_gbps, near(0.01));
}

TEST_CASE("timely weighs the increase against the cut by the gradient") {
  LoneController timely("timely", kPublished);
  settle(timely);
  const auto rate_after = [&](Duration delay) {
    return timely.after(20us).ack({.delay = delay}).rate_gbps;
  };
  SECTION("a flat delay has weight 1/2") {
    // 0.01 * 0.5 + 5 (1 - 0.008 * 0.5 * 1)
    CHECK_THAT(rate_after(100us), near(4.985));
  }
  SECTION("a gradient over 1/4 has weight 1") {
    // 5 (1 - 0.008 * 2)
    CHECK_THAT(rate_after(150us), near(4.92));
  }
  SECTION("a gradient under -1/4 has weight 0") { CHECK_THAT(rate_after(90us), near(5.01)); }
  SECTION("between them the weight is 2g + 1/2, with g smoothed") {
    // g = 0.875 * 4 / 20 = 0.175, so 0.01 * 0.15 + 5 (1 - 0.008 * 0.85 * 1.08)
    CHECK_THAT(rate_after(104us), near(4.96478));
    // g = 0.125 * 3.5 / 20 = 0.021875, so 0.01 * 0.45625 + 4.96478 (1 - 0.008 * 0.54375 * 1.08)
    CHECK_THAT(rate_after(104us), near(4.946018));
  }
}

TEST_CASE("timely cuts once for the losses of one round trip") {
  LoneController timely("timely");
  CHECK_THAT(timely.after(10us).lose().rate_gbps, near(7.5));
  CHECK_THAT(timely.same_flight_after(1us).lose().rate_gbps, near(7.5));
}

TEST_CASE("timely's defaults follow the link") {
  LoneController slow("timely", {}, {1, kPacketBytes});
  CHECK(slow.limits.wake_delay == 256us);
  CHECK_THAT(slow.after(1ms).lose().rate_gbps, near(0.75));
  CHECK_THAT(slow.after(1ms).ack({}).rate_gbps, near(0.754));

  LoneController linkless("timely", {}, {0, kPacketBytes});
  CHECK_THAT(linkless.after(1ms).lose().rate_gbps, near(75));
  CHECK_THAT(linkless.after(1ms).ack({}).rate_gbps, near(75.004));
}

TEST_CASE("timely tells a long path from a standing queue") {
  PathInfo path = kPath;
  path.base_rtt = 200us;
  LoneController timely("timely", {}, kLink, path);
  const auto rest = [&timely] {
    for (int sample = 0; sample < 32; ++sample) timely.after(200us).ack({.delay = 205us});
  };
  const auto change_at = [&timely](Duration delay) {
    // Until the gradient has died down.
    for (int sample = 0; sample < 4; ++sample) timely.after(1ms).ack({.delay = delay});
    const double before = timely.limits.rate_gbps;
    return timely.after(1ms).ack({.delay = delay}).rate_gbps - before;
  };
  SECTION("a delay that rests at its lowest is a path") {
    rest();
    CHECK(timely.limits.rate_gbps == SendLimits::kUnpaced);
    CHECK(timely.limits.wake_delay == 225us);
    timely.after(1ms).ack({.delay = 400us});
    CHECK(change_at(220us) > 0);
  }
  SECTION("one that rises first may be a queue, until it rests") {
    timely.after(1ms).ack({.delay = 400us});
    CHECK(change_at(220us) < 0);
    rest();
    CHECK(change_at(220us) > 0);
  }
}

TEST_CASE("timely tries a delay that rests for long as its floor, and drops it if it is a queue") {
  LoneController timely("timely");
  const auto rises_after = [&timely](int round_trips, Duration delay) {
    for (int sample = 1; sample < round_trips; ++sample) timely.after(delay).ack({.delay = delay});
    const double before = timely.limits.rate_gbps;
    return timely.after(delay).ack({.delay = delay}).rate_gbps > before;
  };
  CHECK(!rises_after(40, 1ms));
  CHECK(!rises_after(1, 2ms));
  CHECK(!rises_after(38, 1ms));
  REQUIRE(rises_after(4, 1ms));
  SECTION("a path stays") { CHECK(rises_after(100, 1020us)); }
  SECTION("a queue falls below it") {
    CHECK(!rises_after(4, 900us));
    CHECK(!rises_after(120, 1ms));
    CHECK(rises_after(10, 1ms));
  }
  SECTION("a queue grows and stays") {
    CHECK(rises_after(60, 1100us));
    CHECK(!rises_after(10, 1100us));
  }
}

}  // namespace
}  // namespace rpc::test::congestion
