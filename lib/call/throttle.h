// Client-side throttling, for when the path to a callee is overloaded.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <utility>

#include "lib/base/load_shedder.h"
#include "lib/call/error_cache.h"
#include "librpc/types.h"

namespace rpc::detail {

/// A callee cannot shed calls that queue out of its sight: in the network, in its socket, or in
/// either side's send buffer. So after a missed deadline, the caller times Pings, which pass
/// through those queues but wait for no handler. It limits its calls in flight to keep that delay
/// near a quarter of their timeout, and refuses the rest.
class Throttle {
 public:
  /// `timeout` is zero if it is not known.
  void on_missed_deadline(Duration timeout, Time now) {
    overloaded_at_ = now;
    if (timeout != Duration::zero()) timeout_ = timeout;
  }
  /// Also called for the missed call if it was queued locally for over half of its timeout.
  void on_late_departure(Duration timeout, Time now) { waits_.on_overload(timeout, now); }

  bool has_expired(Time now) const {
    return (now - overloaded_at_) / 4 >= std::max(timeout_, kMinTimeout);
  }

  /// Whether to refuse a new call with a deadline. `heard_at` is the callee's last acknowledgement.
  bool refuses(Duration timeout, std::uint32_t calls, Time heard_at, Time now) {
    if (timeout_ == Duration::zero()) timeout_ = timeout;
    // If the callee still acknowledges packets, a late Pong is stuck in a queue that would make
    // this call late too.
    const bool is_pong_late = awaits_pong_ && heard_at - pinged_at_ > timeout;
    if (is_pong_late) last_delay_ = kNoLimit;
    if (!is_pong_late && (calls < limit_ || timeout / 4 > timeout_)) return false;
    // If the queue persists with only one call in flight, others cause it. Unless it is long, the
    // throttle is then left to expire.
    if (limit_ > 1 || last_delay_ > 3) overloaded_at_ = now;
    return true;
  }

  /// Whether to shed an unsent call that has been queued for over half of its timeout.
  bool sheds_delayed(Duration timeout, Time now) {
    if (!waits_.is_overloaded(timeout, now)) return false;
    waits_.on_overload(timeout, now);
    overloaded_at_ = now;
    return true;
  }

  /// Whether to send a Ping now.
  bool starts_ping(Time now) {
    if (awaits_pong_ || (limit_ == kNoLimit && now - pinged_at_ < timeout_ / 16)) return false;
    awaits_pong_ = true;
    pinged_at_ = now;
    return true;
  }

  /// The key of the current Ping, which its Pong echoes.
  std::uint64_t ping_id() const { return pinged_at_.time_since_epoch().count(); }

  void on_pong(std::uint64_t id, std::uint32_t calls, Duration min_rtt, Time now) {
    if (id != ping_id() || !std::exchange(awaits_pong_, false)) return;
    // The queueing delay, as a multiple of its target.
    const double delay = std::chrono::duration<double>(now - pinged_at_ - min_rtt) / timeout_ * 4;
    // Two samples must agree, since one slow Ping may only have been retransmitted or preempted.
    const double standing_delay = std::min(delay, std::exchange(last_delay_, delay));
    if (standing_delay > 1) {
      limit_ = std::max(std::min<double>(limit_, calls) / std::min(standing_delay, 4.0), 1.0);
    } else if (delay < 1 && limit_ < 2.0 * calls) {
      limit_ += (1 - delay) * std::max(limit_ / 4, 1.0);
    }
  }

  /// The cache is kept here so that it is freed when the overload ends.
  ErrorCache& errors() { return errors_; }

 private:
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();
  static constexpr Duration kMinTimeout = std::chrono::milliseconds(25);

  Time overloaded_at_;
  LoadShedder waits_;
  /// The timeout of the calls that miss their deadlines. Calls with much longer ones are exempt.
  Duration timeout_{};
  double limit_ = kNoLimit;
  double last_delay_ = 0;
  Time pinged_at_;
  bool awaits_pong_ = false;
  ErrorCache errors_;
};

}  // namespace rpc::detail
