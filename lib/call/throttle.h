// How a caller finds out that the way to its callee is overloaded, and stops adding to that.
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

/// A callee cannot shed what queues where it does not see it: in the network, in its socket, or in
/// either side's send buffer. So after a missed deadline, a caller times Pings, which wait in all
/// of those and for no handler. It bounds its calls under way so that they wait there for about a
/// quarter of their timeout, and refuses the rest.
class Throttle {
 public:
  /// `timeout` is zero if it is not known.
  void on_missed_deadline(Duration timeout, Time now) {
    overloaded_at_ = now;
    if (timeout != Duration::zero()) timeout_ = timeout;
  }
  /// The same call, if it had waited here for over half of its timeout.
  void on_late_departure(Duration timeout, Time now) { waits_.on_overload(timeout, now); }

  bool has_lapsed(Time now) const {
    return (now - overloaded_at_) / 4 >= std::max(timeout_, kShortestMemory);
  }

  /// For a new call with a deadline. `heard_at` is when the callee last acknowledged anything.
  bool refuses(Duration timeout, std::uint32_t calls, Time heard_at, Time now) {
    if (timeout_ == Duration::zero()) timeout_ = timeout;
    // If it is alive, a late Pong is behind a queue that this call would not get through either.
    const bool is_pong_late = awaits_pong_ && heard_at - pinged_at_ > timeout;
    if (is_pong_late) last_delay_ = kNoLimit;
    if (!is_pong_late && (calls < limit_ || timeout / 4 > timeout_)) return false;
    // If one call at a time does not shorten a queue, it is not this caller's, and may be borne.
    if (limit_ > 1 || last_delay_ > 3) overloaded_at_ = now;
    return true;
  }

  /// For a call that has waited that long, and is about to be sent for the first time.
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

  /// `key` of a Ping, which its Pong repeats.
  std::uint64_t ping_id() const { return pinged_at_.time_since_epoch().count(); }

  void on_pong(std::uint64_t id, std::uint32_t calls, Duration min_rtt, Time now) {
    if (id != ping_id() || !std::exchange(awaits_pong_, false)) return;
    // The queueing delay, as a multiple of its target.
    const double delay = std::chrono::duration<double>(now - pinged_at_ - min_rtt) / timeout_ * 4;
    // One slow Ping may have been lost, or met a pause.
    const double standing_delay = std::min(delay, std::exchange(last_delay_, delay));
    if (standing_delay > 1) {
      limit_ = std::max(std::min<double>(limit_, calls) / std::min(standing_delay, 4.0), 1.0);
    } else if (delay < 1 && limit_ < 2.0 * calls) {
      limit_ += (1 - delay) * std::max(limit_ / 4, 1.0);
    }
  }

  /// It is kept here so that it lasts only as long as the overload.
  ErrorCache& errors() { return errors_; }

 private:
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();
  static constexpr Duration kShortestMemory = std::chrono::milliseconds(25);

  Time overloaded_at_;
  LoadShedder waits_;
  /// Of the calls that miss their deadlines. Those with much longer ones are not refused.
  Duration timeout_{};
  double limit_ = kNoLimit;
  double last_delay_ = 0;
  Time pinged_at_;
  bool awaits_pong_ = false;
  ErrorCache errors_;
};

}  // namespace rpc::detail
