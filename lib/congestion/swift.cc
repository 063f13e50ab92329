// Swift (Kumar et al., SIGCOMM 2020): a window that grows while the delay is under a target, and
// shrinks in proportion to the excess. docs/congestion.md lists the departures.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>

#include "lib/congestion/builtin.h"

namespace rpc::detail::swift {
namespace {

constexpr SettingSpec kBaseTargetUs =
    real_setting("swift_base_target_us", "", 0.1, 1e7,
                 "The target delay before flow scaling; by default 25, and more on a slow link");
constexpr SettingSpec kRttFactor =
    real_setting("swift_rtt_factor", "1.125", 0, 100,
                 "The target is at least this many times the session's lowest round trip");
constexpr SettingSpec kUndershoot =
    real_setting("swift_undershoot", "0.75", 0, 1,
                 "Where swift_rtt_factor sets the target, a cut aims at this share of it");
constexpr SettingSpec kFsRangeUs = real_setting(
    "swift_fs_range_us", "", 0, 1e7,
    "The most that a small window adds to the target; by default 4 times swift_base_target_us");
constexpr SettingSpec kFsMinCwnd =
    real_setting("swift_fs_min_cwnd_packets", "0.1", 1e-4, 1e6,
                 "The window at which all of swift_fs_range_us is added");
constexpr SettingSpec kFsMaxCwnd =
    real_setting("swift_fs_max_cwnd_packets", "100", 1e-4, 1e6,
                 "The window at which none of swift_fs_range_us is added");
constexpr SettingSpec kAi = real_setting("swift_ai_packets", "1", 1e-4, 1e4,
                                         "The window's growth in a round trip under the target");
constexpr SettingSpec kBeta = real_setting(
    "swift_beta", "0.8", 0, 1, "The cut, as a multiple of the share of the delay that is excess");
constexpr SettingSpec kMaxMdf =
    real_setting("swift_max_mdf", "0.5", 0, 1,
                 "The largest cut in a round trip, which is also the cut on loss over the target");
constexpr SettingSpec kResetCwnd =
    real_setting("swift_reset_cwnd_packets", "32", 1, 1e6,
                 "Losing this many packets together leaves a window of at most this many");
constexpr SettingSpec kMinCwnd =
    real_setting("swift_min_cwnd_packets", "0.01", 1e-4, 1e6,
                 "The smallest window; one under a packet is kept by pacing");
constexpr SettingSpec kMaxCwnd =
    real_setting("swift_max_cwnd_packets", "1000000", 1e-4, 1e6,
                 "The first and largest window, unless the peer's flow-control window is smaller");

struct Parameters {
  double base_target_us;
  double rtt_factor;
  double undershoot;
  double fs_range_us;
  /// Flow scaling adds fs_alpha / sqrt(cwnd) + fs_beta.
  double fs_alpha;
  double fs_beta;
  double ai;
  double beta;
  double max_mdf;
  double reset_cwnd;
  double min_cwnd;
  double max_cwnd;
};

class Controller final : public CongestionController {
 public:
  Controller(const Parameters& parameters, const PathInfo& path)
      : parameters_(parameters),
        min_rtt_(path.base_rtt),
        packet_bytes_(path.max_datagram_bytes),
        max_window_bytes_(path.max_window_bytes) {
    cwnd_ = max_cwnd();
  }

  SendLimits initial_limits() override { return limits(min_rtt_); }

  SendLimits on_ack(const AckEvent& ack) override {
    track_base_rtt(ack);
    const double delay = to_us(ack.delay);
    is_over_target_ = delay >= target_us(parameters_.rtt_factor);
    if (!is_over_target_) {
      set_cwnd(cwnd_ + parameters_.ai * ack.acked_packets / std::max(cwnd_, 1.0));
    } else if (!has_negligible_in_flight(ack, packet_bytes_)) {
      // A session that connected through a standing queue overestimates the base RTT, and would
      // starve older sessions. Aiming below the minimum RTT drains the queue and corrects the
      // estimate.
      const double aim = target_us(parameters_.rtt_factor * parameters_.undershoot);
      const double cut = parameters_.beta * (delay - aim) / delay;
      decrease(std::min(cut, parameters_.max_mdf), ack.sent_at, ack.now);
    }
    return limits(ack.smoothed_rtt);
  }

  SendLimits on_loss(const LossEvent& loss) override {
    // Loss without high delay comes from a lossy link or a shallow buffer, so the cut is halved. A
    // lossy link needs no cut, and a shallow buffer will drop again if this one is too small.
    decrease(is_over_target_ ? parameters_.max_mdf : parameters_.max_mdf / 2, loss.sent_at,
             loss.now);
    // A window that is far too large would overflow the queue again after each halving.
    const double many_packets = parameters_.reset_cwnd * (is_over_target_ ? 1 : kQuietLossFactor);
    if (loss.lost_bytes >= many_packets * packet_bytes_) {
      set_cwnd(std::min(cwnd_, parameters_.reset_cwnd));
    }
    return limits(loss.smoothed_rtt);
  }

 private:
  /// The kernel loses a whole GSO message, of up to 64 packets, at a time.
  static constexpr double kQuietLossFactor = 4;

  /// How many round trips in a row must be an eighth shorter than a raised base RTT to lower it.
  static constexpr std::uint8_t kSamplesToLowerBase = 8;

  /// How many delays in a row must agree, to within one part in `kSteadyFraction`, to be steady.
  static constexpr std::uint8_t kSteadySamples = 32;
  static constexpr float kSteadyFraction = 64;

  // Delay that persists at the minimum window is not caused by this session, and is taken as the
  // base RTT. Otherwise a change to a longer route would pin the window there for ever. Flow
  // scaling can stop the window above its minimum, so a steady delay while paced counts too. To
  // lower the base again takes several full round trips, since `delay` may be far too low.
  void track_base_rtt(const AckEvent& ack) {
    const auto delay_us = static_cast<float>(to_us(ack.delay));
    if (is_steady_while_paced(delay_us) ||
        (cwnd_ <= parameters_.min_cwnd && ack.sent_at >= decreased_at_)) {
      raised_rtt_us_ = std::max(raised_rtt_us_, delay_us);
    }
    if (ack.sampled_rtt != Duration::max()) {
      const bool is_shorter = to_us(ack.sampled_rtt) < raised_rtt_us_ - raised_rtt_us_ / 8;
      shorter_samples_ = is_shorter ? shorter_samples_ + 1 : 0;
    }
    if (shorter_samples_ == kSamplesToLowerBase) {
      raised_rtt_us_ = static_cast<float>(to_us(ack.sampled_rtt));
      shorter_samples_ = 0;
    }
    min_rtt_ = std::max(ack.min_rtt, from_us(raised_rtt_us_));
  }

  // Paced packets meet a queue at random moments, and so never find it steady. Packets that are
  // clocked by acknowledgements can, and so they do not count.
  bool is_steady_while_paced(float delay_us) {
    if (kSteadyFraction * std::abs(delay_us - steady_us_) <= steady_us_)
      return cwnd_ < 1 && ++steady_samples_ >= kSteadySamples;
    steady_us_ = delay_us;
    steady_samples_ = 0;
    return false;
  }

  double max_cwnd() const {
    return std::min(parameters_.max_cwnd, static_cast<double>(max_window_bytes_) / packet_bytes_);
  }

  void set_cwnd(double cwnd) { cwnd_ = std::min(std::max(cwnd, parameters_.min_cwnd), max_cwnd()); }

  /// The paper's target delay, or on a long path `rtt_factor` times the minimum RTT.
  double target_us(double rtt_factor) const {
    const double scaling = parameters_.fs_alpha / std::sqrt(cwnd_) + parameters_.fs_beta;
    return std::max(parameters_.base_target_us + std::clamp(scaling, 0.0, parameters_.fs_range_us),
                    rtt_factor * to_us(min_rtt_));
  }

  /// Decreases at most once per RTT, by ignoring packets sent before the last decrease.
  void decrease(double cut, Time sent_at, Time now) {
    if (sent_at < decreased_at_) return;
    decreased_at_ = now;
    set_cwnd(cwnd_ * (1 - cut));
  }

  SendLimits limits(Duration rtt) const {
    const double bytes = cwnd_ * packet_bytes_;
    const auto rtt_ns = static_cast<double>(std::max(rtt, Duration(1)).count());
    return {.window_bytes = static_cast<std::uint32_t>(std::lround(bytes)),
            .rate_gbps = cwnd_ < 1 ? 8 * bytes / rtt_ns : SendLimits::kUnpaced,
            .wake_delay =
                cwnd_ < max_cwnd() ? Duration::zero() : from_us(target_us(parameters_.rtt_factor))};
  }

  const Parameters& parameters_;
  /// In packets of the largest size.
  double cwnd_ = 0;
  Time decreased_at_;
  /// The session's minimum RTT, or `raised_rtt_us_` if that is longer.
  Duration min_rtt_;
  float raised_rtt_us_ = 0;
  /// The delay with which the last `steady_samples_` agreed.
  float steady_us_ = 0;
  std::uint16_t packet_bytes_;
  std::uint8_t steady_samples_ = 0;
  std::uint8_t shorter_samples_ : 7 = 0;
  bool is_over_target_ : 1 = false;
  std::uint32_t max_window_bytes_;
};

absl::StatusOr<ControllerFactory> prepare(Settings& settings, const LinkInfo& link) {
  const double base_target_us = settings.real(kBaseTargetUs, 25 * time_scale(link));
  const double fs_range_us =
      settings.real(kFsRangeUs, std::min(4 * base_target_us, kFsRangeUs.max));
  const double fs_min = settings.real(kFsMinCwnd);
  const double fs_max = settings.real(kFsMaxCwnd);
  if (fs_min >= fs_max) return out_of_order(kFsMinCwnd, fs_min, kFsMaxCwnd, fs_max);
  const double fs_alpha = fs_range_us / (1 / std::sqrt(fs_min) - 1 / std::sqrt(fs_max));
  const Parameters parameters{.base_target_us = base_target_us,
                              .rtt_factor = settings.real(kRttFactor),
                              .undershoot = settings.real(kUndershoot),
                              .fs_range_us = fs_range_us,
                              .fs_alpha = fs_alpha,
                              .fs_beta = -fs_alpha / std::sqrt(fs_max),
                              .ai = settings.real(kAi),
                              .beta = settings.real(kBeta),
                              .max_mdf = settings.real(kMaxMdf),
                              .reset_cwnd = settings.real(kResetCwnd),
                              .min_cwnd = settings.real(kMinCwnd),
                              .max_cwnd = settings.real(kMaxCwnd)};
  if (parameters.min_cwnd >= parameters.max_cwnd) {
    return out_of_order(kMinCwnd, parameters.min_cwnd, kMaxCwnd, parameters.max_cwnd);
  }
  return ControllerFactory([parameters](const PathInfo& path) {
    return std::make_unique<Controller>(parameters, path);
  });
}

}  // namespace

CongestionAlgorithm algorithm() {
  return {.name = "swift",
          .prepare = prepare,
          .settings = {kBaseTargetUs, kRttFactor, kUndershoot, kFsRangeUs, kFsMinCwnd, kFsMaxCwnd,
                       kAi, kBeta, kMaxMdf, kResetCwnd, kMinCwnd, kMaxCwnd},
          .ignores_ecn = true};
}

}  // namespace rpc::detail::swift
