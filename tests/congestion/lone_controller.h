// A built-in controller with no session around it.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "librpc/congestion.h"
#include "tests/support/catch.h"

namespace rpc::test::congestion {

using namespace std::chrono_literals;

/// Round numbers, so that the expected values can be worked out on paper.
constexpr std::uint32_t kPacketBytes = 1000;
constexpr LinkInfo kLink{.gbps = 10, .max_datagram_bytes = kPacketBytes};
constexpr PathInfo kPath{
    .base_rtt = 8us, .max_datagram_bytes = kPacketBytes, .max_window_bytes = 100 * kPacketBytes};

inline auto near(double expected) { return Catch::Matchers::WithinRel(expected, 1e-5); }

/// What the tests vary of an `AckEvent`. Packets are full unless `acked_bytes` says otherwise.
struct Ack {
  Duration delay{};
  std::optional<std::uint32_t> acked_bytes = {};
  std::uint32_t acked_packets = 1;
  std::uint32_t marked_packets = 0;
  std::uint32_t bytes_in_flight = 0;
  /// Unset, it is the delay.
  std::optional<Duration> sampled_rtt = {};
};

class LoneController {
 public:
  explicit LoneController(std::string_view name, const SettingTexts& given = {},
                          const LinkInfo& link = kLink, const PathInfo& path = kPath)
      : min_rtt(path.base_rtt) {
    const std::vector<CongestionAlgorithm> algorithms = builtin_congestion_algorithms();
    const auto algorithm = std::ranges::find(algorithms, name, &CongestionAlgorithm::name);
    REQUIRE(algorithm != algorithms.end());
    Settings settings = must(Settings::load(algorithm->settings, given, false));
    factory_ = must(algorithm->prepare(settings, link));
    controller_ = factory_(path);
    limits = controller_->initial_limits();
  }

  /// Lets `time` pass. The next event concerns a packet that was sent meanwhile.
  LoneController& after(Duration time) {
    sent_at_ = now_;
    now_ += time;
    return *this;
  }

  /// Lets `time` pass. The next event concerns a packet that left with that of the last one.
  LoneController& same_flight_after(Duration time) {
    now_ += time;
    return *this;
  }

  SendLimits ack(const Ack& ack) {
    return limits = controller_->on_ack(
               {.now = now_,
                .delay = ack.delay,
                .min_rtt = min_rtt,
                .smoothed_rtt = std::max(ack.delay, min_rtt),
                .acked_bytes = ack.acked_bytes.value_or(ack.acked_packets * kPacketBytes),
                .acked_packets = ack.acked_packets,
                .marked_packets = ack.marked_packets,
                .bytes_in_flight = ack.bytes_in_flight,
                .sent_at = sent_at_,
                .sampled_rtt = ack.sampled_rtt.value_or(ack.delay)});
  }

  SendLimits lose(std::uint32_t packets = 1) {
    return limits = controller_->on_loss({.now = now_,
                                          .sent_at = sent_at_,
                                          .smoothed_rtt = min_rtt,
                                          .lost_bytes = packets * kPacketBytes});
  }

  Duration min_rtt;
  SendLimits limits;

 private:
  ControllerFactory factory_;
  std::unique_ptr<CongestionController> controller_;
  Time now_{1s};
  Time sent_at_;
};

}  // namespace rpc::test::congestion
