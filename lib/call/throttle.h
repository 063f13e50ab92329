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
/// near a target, which is at first a quarter of their timeout, and refuses the rest.
class Throttle {
 public:
  /// A call counts as in flight for as long as it holds a ticket, which may outlive the throttle.
  /// A call that cannot be refused gets none, or it could use up the limit for ever.
  using Ticket = std::shared_ptr<const void>;
  Ticket ticket(Duration timeout) const { return is_exempt(timeout) ? nullptr : tickets_; }

  /// The link of a Ping. The token tells it from a later link with the same id.
  struct PingedLink {
    std::uint32_t id = 0;
    std::uint64_t token = 0;
  };

  /// `timeout` is zero if it is not known.
  void on_missed_deadline(Duration timeout, Time now) {
    overloaded_at_ = now;
    if (timeout != Duration::zero()) timeout_ = timeout;
  }
  /// Also called for the missed call if it was queued locally for over half of its timeout.
  void on_late_departure(Duration timeout, Time now) { waits_.on_overload(timeout, now); }

  /// A throttle that has found no queue ends soon, since it keeps calls off the fast path. That is
  /// the usual case when a call times out in its handler.
  bool has_expired(Time now) const {
    const bool sees_no_queue = !awaits_pong() && limit_ == kNoLimit && last_delay_ <= target_ &&
                               !waits_.is_overloaded(timeout_, now);
    return now - overloaded_at_ >= (sees_no_queue ? 4 * kMinTimeout : hold_time());
  }

  /// Whether to refuse a new call with a deadline. `heard_at` is the callee's last acknowledgement,
  /// on any session.
  bool refuses(Duration timeout, Time heard_at, Time now) {
    if (timeout_ == Duration::zero()) timeout_ = timeout;
    // If the callee still acknowledges packets, a late Pong is stuck in a queue that would make
    // this call late too.
    const bool is_pong_late = awaits_pong() && heard_at - awaited_since_ > timeout;
    if (is_pong_late) last_delay_ = std::numeric_limits<double>::infinity();
    if (!is_pong_late && (calls() < limit_ || is_exempt(timeout))) return false;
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

  /// Whether to send a Ping now on `link`. An unanswered Ping is repeated after a while, in case
  /// its Pong went to another throttle.
  bool starts_ping(PingedLink link, Time now) {
    const Duration gap = awaits_pong()        ? hold_time()
                         : limit_ == kNoLimit ? timeout_ / 16
                                              : Duration::zero();
    if (now - pinged_at_ < gap) return false;
    awaited_since_ = std::min(awaited_since_, now);
    pinged_at_ = now;
    pinged_link_ = link;
    return true;
  }

  bool awaits_pong() const { return awaited_since_ != kNever; }
  PingedLink pinged_link() const { return pinged_link_; }
  void give_up_ping() { awaited_since_ = kNever; }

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

  // A queue that keeps the limit at a few calls is mostly caused by others, so the target moves
  // above it. To end the throttle instead would let the whole excess load in at once.
  void adapt_target(double standing_delay, Time now) {
    constexpr double kFewCalls = 8;
    if (last_delay_ < kLeastTarget / 2) target_ = kLeastTarget;
    if (limit_ <= kFewCalls && now < raise_target_at_) return;
    if (limit_ <= kFewCalls && raise_target_at_ != Time())
      target_ = std::min(1.25 * std::max(standing_delay, target_), kMostTarget);
    raise_target_at_ = now + hold_time();
  }

  /// How long a state must last, or be absent, to count as more than a burst.
  Duration hold_time() const { return 4 * std::max(timeout_, kMinTimeout); }
  bool is_exempt(Duration timeout) const { return timeout / 4 > timeout_; }
  /// Every reference to `tickets_` but the throttle's own is a call's.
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
  /// When to raise the target, if the limit stays low until then.
  Time raise_target_at_;
  Time pinged_at_;
  PingedLink pinged_link_;
  /// When the oldest unanswered Ping was sent.
  Time awaited_since_ = kNever;
  ErrorCache errors_;
};

}  // namespace rpc::detail
