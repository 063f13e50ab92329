// An estimate of how long a call would take at one server.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "librpc/types.h"

namespace rpc::detail {

class LatencyEstimate {
 public:
  /// Whether there are enough samples. The first few calls to a server are slow while it warms up.
  bool is_known() const { return samples_ == kSamplesToKnow; }
  Duration latency() const { return Duration(static_cast<std::int64_t>(latency_ns_)); }

  /// Adds a sample. `calls_ahead` is how many calls were outstanding at the server when the sampled
  /// call was sent.
  void add(Duration latency, std::uint32_t calls_ahead) {
    const double ns = std::max(static_cast<double>(latency.count()), 1.0);
    move_towards(latency_ns_, ns);
    move_towards(ns_per_call_, ns / (calls_ahead + 1));
    samples_ = std::min(samples_ + 1, kSamplesToKnow);
  }

  bool is_similar_to(const LatencyEstimate& other) const {
    return !is_much_slower(0, other, 0) && !other.is_much_slower(0, *this, 0);
  }

  /// Whether a new call would take so much longer here than at `other` that it should go there,
  /// although this server has fewer calls outstanding.
  bool is_much_slower(std::uint32_t calls, const LatencyEstimate& other,
                      std::uint32_t other_calls) const {
    if (!is_known() || !other.is_known()) return false;
    // The prediction assumes that calls queue at the server. A server whose latency is close to the
    // other's may be running them in parallel, and can show that only if it gets more calls, so it
    // is allowed a wider margin.
    const double factor = latency_ns_ > 1.25 * other.latency_ns_ ? 1.5 : 2.5;
    // A server that gets few calls sleeps between them, and takes about this long to wake.
    constexpr double kWakeNs = 50'000;
    return predict(calls) > factor * other.predict(other_calls) + kWakeNs;
  }

 private:
  static constexpr std::uint32_t kSamplesToKnow = 8;

  double predict(std::uint32_t calls_ahead) const { return ns_per_call_ * (calls_ahead + 1); }

  // A geometric moving average, which one long pause raises only a little.
  void move_towards(double& average, double sample) const {
    average =
        samples_ == 0 ? sample : average * std::sqrt(std::sqrt(std::min(sample / average, 4.0)));
  }

  double latency_ns_ = 0;
  double ns_per_call_ = 0;
  std::uint32_t samples_ = 0;
};

}  // namespace rpc::detail
