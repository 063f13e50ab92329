// Estimates a path's base RTT, without mistaking a standing queue for propagation delay.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lib/congestion/builtin.h"

namespace rpc::detail {

/// A fixed delay threshold would throttle an idle path with a longer RTT, so thresholds scale with
/// the minimum RTT. But a session that connects through a standing queue overestimates that
/// minimum, and would starve older sessions. Only an empty path has a delay that is steady at its
/// minimum. So the minimum is trusted at first, suspect once the delay rises, and confirmed for
/// good once the delay has been steady there.
///
/// A delay that is steady at a higher level for long may be a route change, and becomes the base
/// RTT on trial. The trial fails if the delay falls below that level or stays above it, as a
/// queue's would when the rate rises.
class BaseRttEstimator {
 public:
  explicit BaseRttEstimator(Duration base_rtt) : lowest_us_(static_cast<float>(to_us(base_rtt))) {}

  void add(const AckEvent& ack, double factor) {
    lowest_us_ = static_cast<float>(to_us(ack.min_rtt));
    if (is_confirmed()) return;
    const bool is_steady = ack.delay <= ack.min_rtt + ack.min_rtt / kSteadyFraction;
    steady_samples_ = is_steady ? steady_samples_ + 1 : 0;
    is_suspect_ = !is_confirmed() && (is_suspect_ || to_us(ack.delay) > factor * lowest_us_);
  }

  /// Detects a change to a longer route. `elapsed_us` is the time since the last call, and
  /// `fixed_us` the delay under which no session is slowed.
  void detect_route_change(double delay_us, double elapsed_us, double fixed_us, double factor) {
    const double excess = kSteadyFraction * (delay_us - level_us_);
    if (is_raised_) {
      if (std::abs(excess) <= level_us_) {
        ticks_ = 0;
      } else if (excess < 0 || has_lasted(elapsed_us, kTrialRoundTrips)) {
        is_raised_ = false;
        ticks_ = 0;
        if (failed_trials_ < kMaxFailedTrials) ++failed_trials_;
      }
    } else if (2 * std::abs(excess) > level_us_ ||
               delay_us <= std::max(fixed_us, factor * lowest_us_)) {
      ticks_ -= std::min<int>(ticks_, kOutlierRoundTrips * kTicksPerRoundTrip);
      if (ticks_ == 0) level_us_ = static_cast<float>(delay_us);
    } else if (has_lasted(elapsed_us, kTrialRoundTrips << failed_trials_)) {
      is_raised_ = true;
      ticks_ = 0;
    }
  }

  /// Returns the base RTT, or 0 while it may include a standing queue. No standing queue is assumed
  /// to exceed `max_queue_us`.
  double base_rtt_us(double max_queue_us) const {
    if (is_raised_) return level_us_;
    return is_suspect_ && lowest_us_ < max_queue_us ? 0 : lowest_us_;
  }

  /// The `wake_delay` of an uncongested session, whose threshold on a short path is `fixed_us`. On
  /// a long path it is zero until enough samples have confirmed the minimum RTT.
  Duration wake_delay(double fixed_us, double factor) const {
    if (is_raised_) return Duration::zero();
    return from_us(is_confirmed() ? std::max(fixed_us, factor * lowest_us_)
                                  : (factor * lowest_us_ > fixed_us ? 0 : fixed_us));
  }

 private:
  static constexpr int kSteadyFraction = 16;
  static constexpr std::uint8_t kSamplesToConfirm = 32;
  static constexpr int kTrialRoundTrips = 64;
  /// The time that one outlier subtracts from the time for which the delay has been steady.
  static constexpr int kOutlierRoundTrips = 16;
  /// Each failed trial doubles the wait for the next, so that repeatedly mistaking a queue gains a
  /// session little.
  static constexpr int kMaxFailedTrials = 3;
  static constexpr int kTicksPerRoundTrip = 64;

  bool is_confirmed() const { return steady_samples_ == kSamplesToConfirm; }

  /// A pause in the traffic counts as one round trip.
  bool has_lasted(double elapsed_us, int round_trips) {
    const double share = std::min(elapsed_us / level_us_, 1.0);
    ticks_ += static_cast<std::uint16_t>(std::ceil(kTicksPerRoundTrip * share));
    return ticks_ >= kTicksPerRoundTrip * round_trips;
  }

  float lowest_us_;
  /// The level at which the delay is steady. While `is_raised_`, it is the base RTT.
  float level_us_ = 0;
  /// How long the delay has been at that level, or while `is_raised_`, above it.
  std::uint16_t ticks_ = 0;
  std::uint8_t steady_samples_ : 6 = 0;
  std::uint8_t failed_trials_ : 2 = 0;
  bool is_suspect_ : 1 = false;
  bool is_raised_ : 1 = false;
};

}  // namespace rpc::detail
