// Timely (Mittal et al., SIGCOMM 2015) as patched by Zhu et al. (CoNEXT 2016): a rate that follows
// the delay and its gradient. docs/congestion.md lists the departures.
#include <algorithm>
#include <cstdint>
#include <memory>

#include "lib/congestion/base_rtt_estimator.h"
#include "lib/congestion/builtin.h"

namespace rpc::detail::timely {
namespace {

constexpr SettingSpec kTLowUs = real_setting(
    "timely_t_low_us", "", 0.1, 1e7,
    "The delay under which the rate only grows; by default 50, and more on a slow link");
constexpr SettingSpec kTHighUs =
    real_setting("timely_t_high_us", "", 0.1, 1e9,
                 "The delay over which the rate is cut whatever the gradient; by default 10 times "
                 "timely_t_low_us");
constexpr SettingSpec kMinRttUs =
    real_setting("timely_min_rtt_us", "", 0.01, 1e7,
                 "The unit of the gradient, and the least time between updates; by default 0.4 "
                 "times timely_t_low_us");
constexpr SettingSpec kRttFactor =
    real_setting("timely_rtt_factor", "1.125", 0, 100,
                 "The rate also grows under this many times the session's lowest round trip");
constexpr SettingSpec kAlpha =
    real_setting("timely_alpha", "0.875", 0, 1, "The weight of the newest change in the delay");
constexpr SettingSpec kBeta =
    real_setting("timely_beta", "0.032", 0, 1, "The strength of a cut between the two thresholds");
constexpr SettingSpec kHighBeta =
    real_setting("timely_high_beta", "0.8", 0, 1, "The strength of a cut over timely_t_high_us");
constexpr SettingSpec kLossCut =
    real_setting("timely_loss_cut", "0.25", 0, 1, "The share of the rate that a loss takes away");
constexpr SettingSpec kDeltaGbps = real_setting(
    "timely_delta_gbps", "", 1e-9, 1e4, "The additive step; by default 1/250 of the link's speed");
constexpr SettingSpec kMinRateGbps =
    real_setting("timely_min_rate_gbps", "", 1e-9, 1e4,
                 "The lowest rate; by default a thousandth of the link's speed");
constexpr SettingSpec kMaxRateGbps = real_setting(
    "timely_max_rate_gbps", "", 1e-3, 1e4,
    "The first rate, at which a session is not paced; by default the link's speed, or else 100");

struct Parameters {
  double t_low_us;
  double t_high_us;
  double min_rtt_us;
  double rtt_factor;
  double alpha;
  double beta;
  double high_beta;
  double loss_cut;
  double delta_gbps;
  float min_rate_gbps;
  float max_rate_gbps;
  std::uint32_t packet_bytes;
};

class Controller final : public CongestionController {
 public:
  Controller(const Parameters& parameters, const PathInfo& path)
      : parameters_(parameters),
        rate_gbps_(parameters.max_rate_gbps),
        previous_rtt_us_(static_cast<float>(to_us(path.base_rtt))),
        base_rtt_(path.base_rtt) {}

  SendLimits initial_limits() override { return limits(); }

  SendLimits on_ack(const AckEvent& ack) override {
    base_rtt_.add(ack, parameters_.rtt_factor);
    const double lowest_rtt = base_rtt_.base_rtt_us(parameters_.t_high_us);
    const double min_rtt = std::max(parameters_.min_rtt_us, lowest_rtt);
    const double elapsed_us = to_us(ack.now - updated_at_);
    if (elapsed_us < min_rtt) return limits();
    updated_at_ = ack.now;

    const double rtt = to_us(ack.delay);
    base_rtt_.detect_route_change(rtt, elapsed_us, parameters_.t_low_us, parameters_.rtt_factor);
    rtt_diff_us_ = static_cast<float>((1 - parameters_.alpha) * rtt_diff_us_ +
                                      parameters_.alpha * (rtt - previous_rtt_us_));
    previous_rtt_us_ = static_cast<float>(rtt);
    const double path_us = parameters_.rtt_factor * lowest_rtt;
    const double t_high = std::max(parameters_.t_high_us, path_us);
    if (rtt < std::max(parameters_.t_low_us, path_us) ||
        has_negligible_in_flight(ack, parameters_.packet_bytes)) {
      set_rate(rate_gbps_ + parameters_.delta_gbps);
    } else if (rtt > t_high) {
      cut_once(parameters_.high_beta * (1 - t_high / rtt), ack.sent_at, ack.now);
    } else {
      const double gradient = rtt_diff_us_ / min_rtt;
      const double weight = std::clamp(2 * gradient + 0.5, 0.0, 1.0);
      // The reference is the same for every session, or they would settle at different rates.
      const double error = (rtt - parameters_.t_low_us) / parameters_.t_low_us;
      set_rate(parameters_.delta_gbps * (1 - weight) +
               rate_gbps_ * (1 - parameters_.beta * weight * error));
    }
    return limits();
  }

  SendLimits on_loss(const LossEvent& loss) override {
    cut_once(parameters_.loss_cut, loss.sent_at, loss.now);
    return limits();
  }

 private:
  void set_rate(double gbps) {
    rate_gbps_ =
        std::clamp(static_cast<float>(gbps), parameters_.min_rate_gbps, parameters_.max_rate_gbps);
  }

  /// Cuts at most once per RTT. A deep queue returns many acknowledgements before a cut takes
  /// effect, and each would repeat the cut.
  void cut_once(double cut, Time sent_at, Time now) {
    if (sent_at < cut_at_) return;
    cut_at_ = now;
    set_rate(rate_gbps_ * (1 - cut));
  }

  SendLimits limits() const {
    if (rate_gbps_ < parameters_.max_rate_gbps) {
      return {.rate_gbps = rate_gbps_, .wake_delay = Duration::zero()};
    }
    return {.wake_delay = base_rtt_.wake_delay(parameters_.t_low_us, parameters_.rtt_factor)};
  }

  const Parameters& parameters_;
  Time updated_at_;
  Time cut_at_;
  float rate_gbps_;
  float previous_rtt_us_;
  float rtt_diff_us_ = 0;
  BaseRttEstimator base_rtt_;
};

absl::StatusOr<ControllerFactory> prepare(Settings& settings, const LinkInfo& link) {
  const double t_low_us = settings.real(kTLowUs, 50 * time_scale(link));
  const double max_rate_gbps = settings.real(kMaxRateGbps, line_rate_gbps(link));
  const double t_high_us = settings.real(kTHighUs, 10 * t_low_us);
  if (t_low_us >= t_high_us) return out_of_order(kTLowUs, t_low_us, kTHighUs, t_high_us);
  const double scale_gbps = std::min(max_rate_gbps, step_scale_gbps(link));
  const double min_rate_gbps = settings.real(kMinRateGbps, scale_gbps / 1000);
  if (min_rate_gbps >= max_rate_gbps) {
    return out_of_order(kMinRateGbps, min_rate_gbps, kMaxRateGbps, max_rate_gbps);
  }
  const Parameters parameters{.t_low_us = t_low_us,
                              .t_high_us = t_high_us,
                              .min_rtt_us = settings.real(kMinRttUs, 0.4 * t_low_us),
                              .rtt_factor = settings.real(kRttFactor),
                              .alpha = settings.real(kAlpha),
                              .beta = settings.real(kBeta),
                              .high_beta = settings.real(kHighBeta),
                              .loss_cut = settings.real(kLossCut),
                              .delta_gbps = settings.real(kDeltaGbps, scale_gbps / 250),
                              .min_rate_gbps = static_cast<float>(min_rate_gbps),
                              .max_rate_gbps = static_cast<float>(max_rate_gbps),
                              .packet_bytes = link.max_datagram_bytes};
  return ControllerFactory([parameters](const PathInfo& path) {
    return std::make_unique<Controller>(parameters, path);
  });
}

}  // namespace

CongestionAlgorithm algorithm() {
  return {.name = "timely",
          .prepare = prepare,
          .settings = {kTLowUs, kTHighUs, kMinRttUs, kRttFactor, kAlpha, kBeta, kHighBeta, kLossCut,
                       kDeltaGbps, kMinRateGbps, kMaxRateGbps},
          .ignores_ecn = true};
}

}  // namespace rpc::detail::timely
