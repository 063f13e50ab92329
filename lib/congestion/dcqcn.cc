// DCQCN (Zhu et al., SIGCOMM 2015): a rate that is cut on ECN marks and recovers on a timer.
// docs/congestion.md lists the departures.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>

#include "lib/congestion/builtin.h"

namespace rpc::detail::dcqcn {
namespace {

constexpr SettingSpec kCnpIntervalUs =
    real_setting("dcqcn_cnp_interval_us", "", 0.1, 1e7,
                 "The least time between cuts; by default 50, and more on a slow link");
constexpr SettingSpec kAlphaTimerUs =
    real_setting("dcqcn_alpha_timer_us", "", 0.1, 1e8,
                 "The time without a mark after which alpha decays; by default 1.1 times "
                 "dcqcn_cnp_interval_us");
constexpr SettingSpec kRateTimerUs =
    real_setting("dcqcn_rate_timer_us", "", 0.1, 1e8,
                 "The time between increases; by default 1.1 times dcqcn_cnp_interval_us");
constexpr SettingSpec kRttFactor =
    real_setting("dcqcn_rtt_factor", "1", 0, 100,
                 "Stretches the three times until dcqcn_cnp_interval_us is this many times the "
                 "session's lowest round trip");
constexpr SettingSpec kByteCounterBytes{"dcqcn_byte_counter_bytes",
                                        SettingType::kInteger,
                                        "10000000",
                                        "The bytes between increases, beside those of the timer",
                                        1000,
                                        1e12};
constexpr SettingSpec kFastRecoverySteps{
    "dcqcn_fast_recovery_steps",
    SettingType::kInteger,
    "5",
    "The increases after a cut that only return towards the rate before it",
    0,
    1000};
constexpr SettingSpec kG =
    real_setting("dcqcn_g", "0.00390625", 0, 1, "The weight of each interval in alpha");
constexpr SettingSpec kAiGbps =
    real_setting("dcqcn_ai_gbps", "", 1e-9, 1e4,
                 "The additive step; by default a thousandth of the link's speed");
constexpr SettingSpec kHaiGbps =
    real_setting("dcqcn_hai_gbps", "", 1e-9, 1e5,
                 "The step of hyper increase; by default 5 times dcqcn_ai_gbps");
constexpr SettingSpec kMinRateGbps =
    real_setting("dcqcn_min_rate_gbps", "", 1e-9, 1e4,
                 "The lowest rate; by default a thousandth of the link's speed");
constexpr SettingSpec kMaxRateGbps = real_setting(
    "dcqcn_max_rate_gbps", "", 1e-3, 1e4,
    "The first rate, at which a session is not paced; by default the link's speed, or else 100");

struct Parameters {
  double cnp_interval_us;
  double alpha_timer_us;
  double rate_timer_us;
  double rtt_factor;
  std::int64_t byte_counter_bytes;
  std::int64_t fast_recovery_steps;
  double g;
  double ai_gbps;
  double hai_gbps;
  float min_rate_gbps;
  float max_rate_gbps;
};

/// The paper's alpha and rate timers are evaluated lazily. Both restart at a rate cut, so each
/// event first applies the expirations since then.
class Controller final : public CongestionController {
 public:
  Controller(const Parameters& parameters, const PathInfo& path)
      : parameters_(parameters),
        current_gbps_(parameters.max_rate_gbps),
        target_gbps_(parameters.max_rate_gbps) {
    follow_path(path.base_rtt);
  }

  SendLimits initial_limits() override { return limits(); }

  SendLimits on_ack(const AckEvent& ack) override {
    follow_path(ack.min_rtt);
    recover(ack.now, ack.acked_bytes);
    is_marked_ |= ack.marked_packets != 0;
    if (is_marked_) notify(ack.now);
    return limits();
  }

  SendLimits on_loss(const LossEvent& loss) override {
    recover(loss.now, 0);
    is_marked_ = true;
    notify(loss.now);
    return limits();
  }

 private:
  /// Bounds the work after a long pause. Later events take the steps that are left.
  static constexpr std::uint32_t kMaxStepsAtOnce = 2048;
  /// The rate approaches its target asymptotically, so this fraction of the line rate counts as all
  /// of it.
  static constexpr float kNearlyAll = 0.999F;

  void follow_path(Duration lowest_rtt) {
    const double wanted_us = parameters_.rtt_factor * to_us(lowest_rtt);
    stretch_ = static_cast<float>(std::max(1.0, wanted_us / parameters_.cnp_interval_us));
  }

  bool is_paced() const { return current_gbps_ < parameters_.max_rate_gbps; }

  /// How many whole periods have passed since the last cut.
  double periods(Time now, double period_us) const {
    return std::floor(to_us(now - cut_at_) / (period_us * stretch_));
  }

  /// Handles a congestion notification. A mark within the CNP interval stays pending until the
  /// interval ends.
  void notify(Time now) {
    if (cut_at_ != kNever) {
      if (periods(now, parameters_.cnp_interval_us) < 1) return;
      const double decays = periods(now, parameters_.alpha_timer_us);
      alpha_ *= static_cast<float>(std::pow(1 - parameters_.g, decays));
    }
    target_gbps_ = current_gbps_;
    current_gbps_ = std::max(current_gbps_ * (1 - alpha_ / 2), parameters_.min_rate_gbps);
    alpha_ = static_cast<float>((1 - parameters_.g) * alpha_ + parameters_.g);
    cut_at_ = now;
    bytes_since_cut_ = 0;
    timer_stage_ = 0;
    is_marked_ = false;
  }

  void recover(Time now, std::uint32_t bytes) {
    if (!is_paced()) return;
    const double due = periods(now, parameters_.rate_timer_us);
    for (std::uint32_t step = 0; step < kMaxStepsAtOnce && timer_stage_ < due && is_paced();
         ++step) {
      ++timer_stage_;
      increase(byte_stage());
    }
    std::int64_t stage = byte_stage();
    bytes_since_cut_ += bytes;
    while (stage < byte_stage() && is_paced()) increase(++stage);
  }

  std::int64_t byte_stage() const { return bytes_since_cut_ / parameters_.byte_counter_bytes; }

  void increase(std::int64_t byte_stage) {
    const std::int64_t timer_stage = timer_stage_;
    const auto [behind, ahead] = std::minmax(timer_stage, byte_stage);
    const std::int64_t steps = parameters_.fast_recovery_steps;
    double step_gbps = 0;
    if (behind > steps) {
      step_gbps = parameters_.hai_gbps * static_cast<double>(behind - steps);
    } else if (ahead > steps) {
      step_gbps = parameters_.ai_gbps;
    }
    const float max_gbps = parameters_.max_rate_gbps;
    target_gbps_ = std::min(static_cast<float>(target_gbps_ + step_gbps), max_gbps);
    current_gbps_ = (current_gbps_ + target_gbps_) / 2;
    if (current_gbps_ >= kNearlyAll * max_gbps) current_gbps_ = max_gbps;
  }

  SendLimits limits() const {
    return {.rate_gbps = is_paced() ? current_gbps_ : SendLimits::kUnpaced,
            .wake_delay = is_paced() || is_marked_ ? Duration::zero() : Duration::max()};
  }

  const Parameters& parameters_;
  Time cut_at_ = kNever;
  std::int64_t bytes_since_cut_ = 0;
  float current_gbps_;
  float target_gbps_;
  /// The value just after the last cut. Its decay is applied at the next one.
  float alpha_ = 1;
  /// The factor by which a long RTT stretches the CNP interval and the two timers.
  float stretch_ = 1;
  std::uint32_t timer_stage_ = 0;
  bool is_marked_ = false;
};

absl::StatusOr<ControllerFactory> prepare(Settings& settings, const LinkInfo& link) {
  const double cnp_interval_us = settings.real(kCnpIntervalUs, 50 * time_scale(link));
  const double timer_us = cnp_interval_us * 11 / 10;
  const double max_rate_gbps = settings.real(kMaxRateGbps, line_rate_gbps(link));
  const double scale_gbps = std::min(max_rate_gbps, step_scale_gbps(link));
  const double min_rate_gbps = settings.real(kMinRateGbps, scale_gbps / 1000);
  if (min_rate_gbps >= max_rate_gbps) {
    return out_of_order(kMinRateGbps, min_rate_gbps, kMaxRateGbps, max_rate_gbps);
  }
  const double ai_gbps = settings.real(kAiGbps, scale_gbps / 1000);
  const Parameters parameters{.cnp_interval_us = cnp_interval_us,
                              .alpha_timer_us = settings.real(kAlphaTimerUs, timer_us),
                              .rate_timer_us = settings.real(kRateTimerUs, timer_us),
                              .rtt_factor = settings.real(kRttFactor),
                              .byte_counter_bytes = settings.integer(kByteCounterBytes),
                              .fast_recovery_steps = settings.integer(kFastRecoverySteps),
                              .g = settings.real(kG),
                              .ai_gbps = ai_gbps,
                              .hai_gbps = settings.real(kHaiGbps, 5 * ai_gbps),
                              .min_rate_gbps = static_cast<float>(min_rate_gbps),
                              .max_rate_gbps = static_cast<float>(max_rate_gbps)};
  return ControllerFactory([parameters](const PathInfo& path) {
    return std::make_unique<Controller>(parameters, path);
  });
}

}  // namespace

CongestionAlgorithm algorithm() {
  return {.name = "dcqcn",
          .prepare = prepare,
          .settings = {kCnpIntervalUs, kAlphaTimerUs, kRateTimerUs, kRttFactor, kByteCounterBytes,
                       kFastRecoverySteps, kG, kAiGbps, kHaiGbps, kMinRateGbps, kMaxRateGbps},
          .needs_ecn = true};
}

}  // namespace rpc::detail::dcqcn
