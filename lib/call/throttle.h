// Client-side throttling, for when the path to a callee is overloaded.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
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
  /// A call counts as in flight for as long as it holds a ticket, which may outlive the throttle.
  using Ticket = std::shared_ptr<const void>;
  Ticket ticket() const { return tickets_; }

  /// `timeout` is zero if it is not known.
  void on_missed_deadline(Duration timeout, Time now) {
    overloaded_at_ = now;
    if (timeout != Duration::zero()) timeout_ = timeout;
  }
  /// Also called for the missed call if it was queued locally for over half of its timeout.
  void on_late_departure(Duration timeout, Time now) { waits_.on_overload(timeout, now); }

  bool has_expired(Time now) const { return now - overloaded_at_ >= hold_time(); }

  /// Whether to refuse a new call with a deadline. `heard_at` is the callee's last acknowledgement.
  bool refuses(Duration timeout, Time heard_at, Time now) {
    if (timeout_ == Duration::zero()) timeout_ = timeout;
    // If the callee still acknowledges packets, a late Pong is stuck in a queue that would make
    // this call late too.
    const bool is_pong_late = awaits_pong() && heard_at - awaited_since_ > timeout;
    if (is_pong_late) last_delay_ = kNoLimit;
    if (!is_pong_late && (calls() < limit_ || timeout / 4 > timeout_)) return false;
    overloaded_at_ = now;
    return true;
  }

  /// Whether to shed an unsent call that has been queued for over half of its timeout.
  bool sheds_delayed(Duration timeout, Time now) {
    if (!waits_.is_overloaded(timeout, now)) return false;
    waits_.on_overload(timeout, now);
    overloaded_at_ = now;
    return true;
  }

  /// Whether to send a Ping now, on the link with this id. An unanswered Ping is repeated after a
  /// while, since its link may have moved to another address, and so to another throttle.
  bool starts_ping(std::uint32_t link, Time now) {
    const Duration gap = awaits_pong()        ? hold_time()
                         : limit_ == kNoLimit ? timeout_ / 16
                                              : Duration::zero();
    if (now - pinged_at_ < gap) return false;
    awaited_since_ = std::min(awaited_since_, now);
    pinged_at_ = now;
    pinged_link_ = link;
    return true;
  }

  void on_link_closed(std::uint32_t link) {
    if (link == pinged_link_) awaited_since_ = kNever;
  }

  /// The key of the latest Ping, which its Pong echoes. It is the time of the Ping.
  std::uint64_t ping_id() const { return pinged_at_.time_since_epoch().count(); }

  void on_pong(std::uint64_t id, Duration min_rtt, Time now) {
    const Time sent_at{Duration(id)};
    if (sent_at < awaited_since_ || sent_at > pinged_at_) return;
    awaited_since_ = kNever;
    // A session that connected through a queue has too high a minimum.
    min_rtt_ = std::min(min_rtt_, min_rtt);
    const double delay = std::chrono::duration<double>(now - sent_at - min_rtt_) / timeout_;
    // Two samples must agree, since one slow Ping may only have been retransmitted or preempted.
    const double standing_delay = std::min(delay, std::exchange(last_delay_, delay));
    if (standing_delay > target_) {
      const double cut = std::min(standing_delay / target_, 4.0);
      limit_ = std::max(std::min(limit_, calls()) / cut + kStep, 1.0);
    } else if (delay < target_ && limit_ < 2 * calls()) {
      limit_ += kStep + (1 - delay / target_) * std::max(limit_ / 4, 1.0);
    }
    adapt_target(standing_delay, now);
  }

  /// The cache is kept here so that it is freed when the overload ends.
  ErrorCache& errors() { return errors_; }

 private:
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();
  static constexpr Duration kMinTimeout = std::chrono::milliseconds(25);

  /// Delays are queueing delays, as shares of the timeout.
  static constexpr double kLeastTarget = 0.25;
  static constexpr double kMostTarget = 0.75;
  /// Every round trip adds this to the limit, so that callers converge on equal limits.
  static constexpr double kStep = 0.25;

  // A queue that persists with next to nothing in flight is caused by others, so the target moves
  // above it. To end the throttle instead would let the whole excess load in at once.
  void adapt_target(double standing_delay, Time now) {
    if (standing_delay <= target_ || limit_ > 2) on_target_at_ = now;
    if (now - on_target_at_ >= hold_time()) target_ = std::min(1.25 * standing_delay, kMostTarget);
    if (last_delay_ < kLeastTarget / 2) target_ = kLeastTarget;
  }

  /// How long a state must last, or be absent, to count as more than a burst.
  Duration hold_time() const { return 4 * std::max(timeout_, kMinTimeout); }
  bool awaits_pong() const { return awaited_since_ != kNever; }
  double calls() const { return static_cast<double>(tickets_.use_count() - 1); }

  Ticket tickets_ = std::make_shared<char>();
  Time overloaded_at_;
  LoadShedder waits_;
  /// The timeout of the calls that miss their deadlines. Calls with much longer ones are exempt.
  Duration timeout_{};
  Duration min_rtt_ = Duration::max();
  double limit_ = kNoLimit;
  double target_ = kLeastTarget;
  double last_delay_ = 0;
  /// When the delay was last within the target, or the limit above two calls.
  Time on_target_at_;
  Time pinged_at_;
  std::uint32_t pinged_link_ = 0;
  /// When the oldest unanswered Ping was sent.
  Time awaited_since_ = kNever;
  ErrorCache errors_;
};

}  // namespace rpc::detail
