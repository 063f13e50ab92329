// Estimates of a link's round trip.
#pragma once

#include <algorithm>
#include <chrono>

#include "lib/packet/link_config.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Keeps two estimates. Timeouts use the full RTT, which includes time in the hosts. Congestion
/// control uses the network delay, which excludes it.
class RttEstimator {
 public:
  /// Starts from the handshake's round trip, until real samples replace it.
  void seed(Duration handshake, const LinkConfig& config) {
    smoothed_ = min_ = handshake;
    variation_ = handshake / 2;
    update_probe_timeout(config);
  }

  /// Smoothed as in RFC 9002. Returns as much of the sample as was counted.
  Duration add_sample(Duration measured, const LinkConfig& config) {
    const Duration sample = without_pause(measured);
    if (latest_ == Duration::zero()) {
      smoothed_ = sample;
      variation_ = sample / 2;
    }
    latest_ = measured;
    variation_ += (std::chrono::abs(sample - smoothed_) - variation_) / 4;
    smoothed_ += (sample - smoothed_) / 8;
    update_probe_timeout(config);
    return sample;
  }

  /// Records a network delay that is known to lie between `at_least` and `at_most`.
  void add_network_sample(Duration at_least, Duration at_most) {
    at_least = std::max(at_least, Duration::zero());
    delay_ = std::min(at_least, latest_delay_);
    latest_delay_ = at_least;
    smoothed_delay_ += (delay_ - smoothed_delay_) / 8;
    if (at_most > Duration::zero()) min_ = std::min(min_, at_most);
  }

  /// The RTT for the time threshold of loss detection (RFC 9002, section 6.1.2).
  Duration loss_detection_rtt() const { return std::max(smoothed_, latest_); }
  Duration probe_timeout() const { return probe_timeout_; }

  /// The smaller of the last two network samples.
  Duration delay() const { return delay_; }
  Duration smoothed_delay() const { return std::max(smoothed_delay_, min_); }
  Duration min() const { return min_; }

 private:
  // Limits a sample that the network's delay cannot explain. The rest is a pause of either host, as
  // between two blocking calls. The limit rises while such samples recur, as with a slow peer.
  Duration without_pause(Duration sample) const {
    constexpr Duration kLongestInHosts = std::chrono::milliseconds(5);
    const Duration limit = kLongestInHosts + 4 * std::max(delay_, min_);
    return std::min(sample, latest_ > limit ? limit + 4 * smoothed_ : limit);
  }

  void update_probe_timeout(const LinkConfig& config) {
    probe_timeout_ = std::min(std::max(smoothed_ + 4 * variation_, config.min_probe_timeout),
                              config.busy_probe_interval);
  }

  Duration probe_timeout_{};
  Duration latest_{};
  Duration smoothed_{};
  Duration variation_{};
  Duration latest_delay_{};
  Duration delay_{};
  Duration smoothed_delay_{};
  Duration min_{};
};

}  // namespace rpc::detail
