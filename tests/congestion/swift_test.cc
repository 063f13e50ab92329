// Swift's steps, against values worked out from Algorithm 1 and section 3.5 of its paper.
#include "tests/congestion/lone_controller.h"

namespace rpc::test::congestion {
namespace {

const SettingTexts kFixedTarget = {{"swift_base_target_us", "30"}, {"swift_fs_range_us", "0"}};

TEST_CASE("swift starts with the whole window, asleep until the target") {
  const LoneController swift("swift");
  CHECK(swift.limits.window_bytes == kPath.max_window_bytes);
  CHECK(swift.limits.rate_gbps == SendLimits::kUnpaced);
  CHECK(swift.limits.wake_delay == 25us);
}

TEST_CASE("swift cuts by beta (delay - target) / delay, at most max_mdf, once a round trip") {
  LoneController swift("swift", kFixedTarget);
  // 100 (1 - 0.8 * 10 / 40)
  CHECK(swift.after(40us).ack({.delay = 40us}).window_bytes == 80'000);
  CHECK(swift.same_flight_after(5us).ack({.delay = 45us}).window_bytes == 80'000);
  // 80 (1 - 0.8 * 30 / 60)
  CHECK(swift.after(60us).ack({.delay = 60us}).window_bytes == 48'000);
  // 0.8 * 270 / 300 is over 0.5.
  CHECK(swift.after(300us).ack({.delay = 300us}).window_bytes == 24'000);
}

TEST_CASE("swift adds ai / cwnd for each packet, and sleeps again at the whole window") {
  LoneController swift("swift", kFixedTarget);
  REQUIRE(swift.after(10us).ack({.delay = 1s}).window_bytes == 50'000);
  CHECK(swift.limits.wake_delay == 0us);
  // 50 + 10 / 50, then 50.2 + 25 / 50.2
  CHECK(swift.after(10us).ack({.delay = 29us, .acked_packets = 10}).window_bytes == 50'200);
  CHECK(swift.after(10us).ack({.delay = 29us, .acked_packets = 25}).window_bytes == 50'698);
  CHECK(swift.after(10us).ack({.acked_packets = 5000}).window_bytes == kPath.max_window_bytes);
  CHECK(swift.limits.wake_delay == 30us);
}

TEST_CASE("under its target, swift takes half of max_mdf for the losses of one round trip") {
  LoneController swift("swift");
  CHECK(swift.after(10us).lose().window_bytes == 75'000);
  CHECK(swift.same_flight_after(1us).lose().window_bytes == 75'000);
  CHECK(swift.after(10us).lose().window_bytes == 56'250);
}

TEST_CASE("over its target, swift takes max_mdf, and starts again when many packets are lost") {
  LoneController swift("swift", {{"swift_beta", "0"}});
  swift.after(10us).ack({.delay = 1ms});
  CHECK(swift.after(10us).lose(31).window_bytes == 50'000);
  CHECK(swift.same_flight_after(1us).lose(32).window_bytes == 32'000);
  CHECK(swift.after(10us).lose(32).window_bytes == 16'000);
}

TEST_CASE("under its target, swift starts again only for a loss of four times as many packets") {
  LoneController swift("swift");
  CHECK(swift.after(10us).lose(127).window_bytes == 75'000);
  CHECK(swift.after(10us).lose(128).window_bytes == 32'000);
}

TEST_CASE("swift paces a window under one packet at rtt / cwnd") {
  SettingTexts settings = kFixedTarget;
  settings["swift_max_cwnd_packets"] = "1";
  settings["swift_min_cwnd_packets"] = "0.2";
  settings["swift_ai_packets"] = "0.1";
  LoneController swift("swift", settings);
  // Half a packet in 400 µs is 8000 bits in 800 µs.
  CHECK_THAT(swift.after(400us).ack({.delay = 400us}).rate_gbps, near(0.01));
  CHECK_THAT(swift.after(400us).ack({.delay = 400us}).rate_gbps, near(0.005));
  CHECK(swift.after(400us).ack({.delay = 400us}).window_bytes == 200);
  // Here the increase is ai for each packet: 0.3 packets in 20 µs.
  CHECK_THAT(swift.after(20us).ack({.delay = 20us}).rate_gbps, near(0.12));
}

TEST_CASE("swift's target grows as 1 / sqrt(cwnd), within fs_range") {
  // alpha = 90 / (1 / sqrt(1) - 1 / sqrt(100)) = 100, and beta = -alpha / sqrt(100) = -10.
  const auto target_at = [](const char* cwnd) {
    const SettingTexts settings = {{"swift_fs_range_us", "90"},
                                   {"swift_fs_min_cwnd_packets", "1"},
                                   {"swift_max_cwnd_packets", cwnd}};
    PathInfo path = kPath;
    path.max_window_bytes = 1000 * kPacketBytes;
    return LoneController("swift", settings, kLink, path).limits.wake_delay;
  };
  CHECK(target_at("400") == 25us);
  CHECK(target_at("25") == 35us);
  CHECK(target_at("4") == 65us);
  CHECK(target_at("0.25") == 115us);
}

TEST_CASE("swift's target follows the link and the path") {
  // 16 packets of 8000 bits at 1 Gbit/s.
  CHECK(LoneController("swift", {}, {1, kPacketBytes}).limits.wake_delay == 128us);
  CHECK(LoneController("swift", {}, {0, kPacketBytes}).limits.wake_delay == 200us);
  PathInfo path = kPath;
  path.base_rtt = 1ms;
  LoneController swift("swift", {}, kLink, path);
  CHECK(swift.limits.wake_delay == 1125us);
  swift.min_rtt = 80us;
  CHECK(swift.after(1ms).ack({.delay = 80us}).wake_delay == 90us);
  // The cut aims at 0.75 * 90 µs: 100 (1 - 0.8 * 32.5 / 100)
  CHECK(swift.after(1ms).ack({.delay = 100us}).window_bytes == 74'000);
}

TEST_CASE("swift leaves alone a session with next to nothing in flight") {
  LoneController swift("swift");
  CHECK(swift.after(1ms).ack({.delay = 1ms, .acked_bytes = 80}).window_bytes == 100'000);
  CHECK(swift.after(1ms)
            .ack({.delay = 1ms, .acked_bytes = 80, .bytes_in_flight = 800})
            .window_bytes == 50'000);
}

TEST_CASE("swift leaves its smallest window when the path has become longer") {
  LoneController swift("swift", {{"swift_min_cwnd_packets", "25"}});
  CHECK(swift.after(2ms).ack({.delay = 2ms}).window_bytes == 50'000);
  CHECK(swift.after(2ms).ack({.delay = 2ms}).window_bytes == 25'000);
  CHECK(swift.after(2ms).ack({.delay = 2ms, .acked_packets = 25}).window_bytes == 26'000);
  CHECK(swift.after(2ms).ack({.delay = 2ms, .acked_packets = 26}).window_bytes == 27'000);
  // It was a queue after all.
  for (int sample = 0; sample < 7; ++sample)
    swift.after(10us).ack({.delay = 10us, .acked_packets = 0});
  CHECK(swift.after(10us).ack({.delay = 10us, .acked_packets = 27 * 27}).window_bytes == 54'000);
  CHECK(swift.after(2ms).ack({.delay = 2ms}).window_bytes == 27'000);
}

TEST_CASE("swift tells a longer path from a queue where flow scaling stops its window") {
  LoneController swift("swift");
  const auto delay = GENERATE(70us, 100us);
  const bool is_queue = GENERATE(false, true);
  for (int sample = 0; sample < 500; ++sample) {
    const Duration swing = is_queue && sample % 8 < 4 ? 5us : 0us;
    swift.after(1ms).ack({.delay = delay + swing, .acked_bytes = kPacketBytes});
  }
  CHECK((swift.limits.window_bytes > 20 * kPacketBytes) == !is_queue);
}

TEST_CASE("swift keeps the longer path's round trip when a sample is short") {
  LoneController swift("swift", {{"swift_min_cwnd_packets", "50"}});
  REQUIRE(swift.after(2ms).ack({.delay = 2ms}).window_bytes == 50'000);
  REQUIRE(swift.after(2ms).ack({.delay = 2ms, .acked_packets = 50}).window_bytes == 51'000);
  SECTION("because the time that a host slept was subtracted") {
    for (int sample = 0; sample < 20; ++sample)
      swift.after(2ms).ack({.delay = 0ms, .acked_packets = 0, .sampled_rtt = 2ms});
  }
  SECTION("because some packets take a shorter route") {
    for (int sample = 0; sample < 20; ++sample)
      swift.after(2ms).ack({.delay = sample % 2 == 0 ? 1ms : 2ms, .acked_packets = 0});
  }
  CHECK(swift.after(2ms).ack({.delay = 2ms, .acked_packets = 51}).window_bytes == 52'000);
}

}  // namespace
}  // namespace rpc::test::congestion
