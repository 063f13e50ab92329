// Tells a long path from a standing queue.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lib/congestion/builtin.h"

namespace rpc::detail {

/// A fixed delay threshold would throttle an idle path that is longer than it. But a session that
/// connects through a standing queue takes the queue for path, and if it allowed itself that much
/// delay it would push the older sessions out. Only an empty path has a delay that rests at its
/// lowest, so the lowest round trip is believed at first, doubted as soon as the delay rises, and
/// believed for good once the delay has rested there.
///
/// A delay that rests higher up for long may be a new route, and is tried as the floor. A queue
/// gives itself away: it falls below that, or grows and does not come back as the rate rises.
class PathFloor {
 public:
  explicit PathFloor(Duration base_rtt) : lowest_us_(static_cast<float>(to_us(base_rtt))) {}

  void add(const AckEvent& ack, double factor) {
    lowest_us_ = static_cast<float>(to_us(ack.min_rtt));
    if (is_proven()) return;
    const bool is_resting = ack.delay <= ack.min_rtt + ack.min_rtt / kRestingFraction;
    resting_samples_ = is_resting ? resting_samples_ + 1 : 0;
    is_doubted_ = !is_proven() && (is_doubted_ || to_us(ack.delay) > factor * lowest_us_);
  }

  /// Looks for a longer route. `elapsed_us` has passed since the last call, and a delay under
  /// `fixed_us` slows nobody.
  void follow(double delay_us, double elapsed_us, double fixed_us, double factor) {
    const double excess = kRestingFraction * (delay_us - level_us_);
    if (is_raised_) {
      if (std::abs(excess) <= level_us_) {
        ticks_ = 0;
      } else if (excess < 0 || has_lasted(elapsed_us, kPatienceRoundTrips)) {
        is_raised_ = false;
        ticks_ = 0;
        if (failed_trials_ < kMaxFailedTrials) ++failed_trials_;
      }
    } else if (2 * std::abs(excess) > level_us_ ||
               delay_us <= std::max(fixed_us, factor * lowest_us_)) {
      ticks_ -= std::min<int>(ticks_, kOutlierRoundTrips * kTicksPerRoundTrip);
      if (ticks_ == 0) level_us_ = static_cast<float>(delay_us);
    } else if (has_lasted(elapsed_us, kPatienceRoundTrips << failed_trials_)) {
      is_raised_ = true;
      ticks_ = 0;
    }
  }

  /// The lowest round trip, or 0 while it may be a queue, of which none stands over `max_queue_us`.
  double believed_us(double max_queue_us) const {
    if (is_raised_) return level_us_;
    return is_doubted_ && lowest_us_ < max_queue_us ? 0 : lowest_us_;
  }

  /// The `wake_delay` of an uncongested session, whose threshold on a short path is `fixed_us`.
  /// On a long path it has to see the samples that are the proof.
  Duration wake_delay(double fixed_us, double factor) const {
    if (is_raised_) return Duration::zero();
    return from_us(is_proven() ? std::max(fixed_us, factor * lowest_us_)
                               : (factor * lowest_us_ > fixed_us ? 0 : fixed_us));
  }

 private:
  static constexpr int kRestingFraction = 16;
  static constexpr std::uint8_t kProofSamples = 32;
  static constexpr int kPatienceRoundTrips = 64;
  /// What a sample that does not rest takes off the time rested.
  static constexpr int kOutlierRoundTrips = 16;
  /// Each doubles the patience, so that no session gains much by mistaking a queue repeatedly.
  static constexpr int kMaxFailedTrials = 3;
  static constexpr int kTicksPerRoundTrip = 64;

  bool is_proven() const { return resting_samples_ == kProofSamples; }

  /// A pause in the traffic counts as one round trip.
  bool has_lasted(double elapsed_us, int round_trips) {
    const double share = std::min(elapsed_us / level_us_, 1.0);
    ticks_ += static_cast<std::uint16_t>(std::ceil(kTicksPerRoundTrip * share));
    return ticks_ >= kTicksPerRoundTrip * round_trips;
  }

  float lowest_us_;
  /// Where the delay is resting, and once `is_raised_`, the floor.
  float level_us_ = 0;
  /// How long the delay has rested there, and once `is_raised_`, how long it has been above.
  std::uint16_t ticks_ = 0;
  std::uint8_t resting_samples_ : 6 = 0;
  std::uint8_t failed_trials_ : 2 = 0;
  bool is_doubted_ : 1 = false;
  bool is_raised_ : 1 = false;
};

}  // namespace rpc::detail
