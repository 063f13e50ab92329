// Applies a session's congestion controller and rate limit.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "librpc/congestion.h"
#include "librpc/stats.h"
#include "librpc/types.h"

namespace rpc::detail {

/// What keeps a session from sending its data. `kQueue` means that the endpoint's TxQueue is full,
/// and is left out of the statistics.
enum class Blocker : std::uint8_t { kNone, kRate, kWindow, kGrant, kQueue };

/// Caches the controller's limits, so that an uncongested session never calls the controller.
class SendControl {
 public:
  void start(std::unique_ptr<CongestionController> controller, const PathInfo& path);
  void set_rate_limit(double gbps);
  bool has_rate_limit() const { return limit_ns_per_byte_ != 0; }

  std::uint32_t window_bytes() const { return window_bytes_; }
  std::uint32_t max_window_bytes() const { return max_window_bytes_; }

  /// Lowers the window for one turn of sending.
  void cap_window(std::uint32_t bytes) { window_bytes_ = std::min(uncapped_bytes_, bytes); }
  void uncap_window() { window_bytes_ = uncapped_bytes_; }
  bool is_capped() const { return window_bytes_ != uncapped_bytes_; }

  bool is_paced() const { return is_paced_; }
  double rate_gbps() const { return is_paced() ? kBitsPerByte / ns_per_byte_ : 0; }

  /// The earliest time for the next packet of a paced session. It follows the current rate, so a
  /// raised rate takes effect at once.
  Time next_send_at() const {
    return last_slot_at_ + Duration(static_cast<std::int64_t>(last_bytes_ * ns_per_byte_));
  }

  /// Charges a packet to a paced session.
  void on_paced_send(std::uint32_t bytes, Time now);

  /// Records why sending stopped, and accumulates the time spent blocked for each reason.
  void set_blocker(Blocker blocker, Time now, Counters& counters) {
    if (blocker != blocker_) [[unlikely]] {
      change_blocker(blocker, now, counters);
    }
  }
  Blocker blocker() const { return blocker_; }
  Duration time_limited(Blocker blocker, Time now) const;

  /// Whether the controller's limits blocked data since its last `on_ack`.
  bool was_limited() const { return was_limited_; }
  bool wants_ack(Duration delay, Duration min_rtt, std::uint32_t marked_packets) const {
    return delay >= wake_delay_ || marked_packets != 0 || was_limited_ || min_rtt < wake_min_rtt_;
  }
  /// Fills in `ack.was_limited`.
  void on_ack(AckEvent ack);
  void on_loss(const LossEvent& loss);
  /// Allows one packet in flight, until the controller is next called.
  void collapse_window();

 private:
  static constexpr double kBitsPerByte = 8;

  void apply(const SendLimits& limits);
  void combine_rates();
  void watch_min_rtt(Duration known);
  void change_blocker(Blocker blocker, Time now, Counters& counters);
  bool is_held_by_controller() const;

  std::uint32_t window_bytes_ = 0;
  std::uint32_t uncapped_bytes_ = 0;
  Blocker blocker_ = Blocker::kNone;
  bool was_limited_ = false;
  bool is_paced_ = false;
  Duration wake_delay_ = Duration::max();
  Duration wake_min_rtt_{};
  double ns_per_byte_ = 0;

  Time last_slot_at_;
  std::uint32_t last_bytes_ = 0;
  std::uint32_t max_window_bytes_ = 0;
  double controller_ns_per_byte_ = 0;
  double limit_ns_per_byte_ = 0;
  std::unique_ptr<CongestionController> controller_;
  Time limited_since_;
  /// Indexed by Blocker minus one.
  std::array<Duration, 3> limited_for_{};
};

}  // namespace rpc::detail
