#include "lib/congestion/send_control.h"

#include <utility>

namespace rpc::detail {
namespace {

// How much lost time a paced session may make up with a burst. A rate limit is an average, so it
// allows for a sleeping or descheduled thread. A controller's rate protects a queue, so it allows
// little.
constexpr Duration kRateLimitCatchUp = std::chrono::milliseconds(5);
constexpr Duration kControllerCatchUp = std::chrono::microseconds(100);

// Keeps the gap after the largest datagram under a minute, whatever a controller returns.
constexpr double kLowestGbps = 1e-5;

double to_ns_per_byte(double gbps) { return gbps > 0 ? 8 / std::max(gbps, kLowestGbps) : 0; }

}  // namespace

void SendControl::start(std::unique_ptr<CongestionController> controller, const PathInfo& path) {
  controller_ = std::move(controller);
  max_window_bytes_ = path.max_window_bytes;
  apply(controller_->initial_limits());
  watch_min_rtt(path.base_rtt);
}

void SendControl::set_rate_limit(double gbps) {
  limit_ns_per_byte_ = to_ns_per_byte(gbps);
  combine_rates();
}

void SendControl::apply(const SendLimits& limits) {
  uncapped_bytes_ = std::clamp<std::uint32_t>(limits.window_bytes, 1, max_window_bytes_);
  uncap_window();
  wake_delay_ = limits.wake_delay;
  controller_ns_per_byte_ = to_ns_per_byte(limits.rate_gbps);
  combine_rates();
}

void SendControl::combine_rates() {
  ns_per_byte_ = std::max(controller_ns_per_byte_, limit_ns_per_byte_);
  is_paced_ = ns_per_byte_ != 0;
}

// Wakes the controller when the minimum RTT falls by a quarter. If the old minimum included a
// queue, its `wake_delay` is too high to detect congestion.
void SendControl::watch_min_rtt(Duration known) { wake_min_rtt_ = known - known / 4; }

[[gnu::noinline]] void SendControl::on_paced_send(std::uint32_t bytes, Time now) {
  // A session that had nothing to send earns no credit for that time.
  Duration catch_up{};
  if (ns_per_byte_ == limit_ns_per_byte_) {
    if (blocker_ != Blocker::kNone) catch_up = kRateLimitCatchUp;
  } else if (blocker_ == Blocker::kRate || blocker_ == Blocker::kQueue) {
    catch_up = kControllerCatchUp;
  }
  last_slot_at_ = std::max(next_send_at(), now - catch_up);
  last_bytes_ = bytes;
}

bool SendControl::is_held_by_controller() const {
  return (blocker_ == Blocker::kWindow && uncapped_bytes_ < max_window_bytes_) ||
         (blocker_ == Blocker::kRate && controller_ns_per_byte_ > limit_ns_per_byte_);
}

[[gnu::noinline]] void SendControl::change_blocker(Blocker blocker, Time now, Counters& counters) {
  if (blocker_ != Blocker::kNone && blocker_ != Blocker::kQueue) {
    constexpr std::array kTotals = {&Counters::rate_limited_ns, &Counters::window_limited_ns,
                                    &Counters::grant_limited_ns};
    const std::size_t index = static_cast<std::size_t>(blocker_) - 1;
    const Duration elapsed = std::max(now, limited_since_) - limited_since_;
    limited_for_[index] += elapsed;
    counters.*kTotals[index] += elapsed.count();
  }
  blocker_ = blocker;
  limited_since_ = now;
  was_limited_ |= is_held_by_controller();
}

Duration SendControl::time_limited(Blocker blocker, Time now) const {
  const Duration ongoing = blocker == blocker_ ? now - limited_since_ : Duration::zero();
  return limited_for_[static_cast<std::size_t>(blocker) - 1] + ongoing;
}

void SendControl::on_ack(AckEvent ack) {
  ack.was_limited = was_limited_;
  apply(controller_->on_ack(ack));
  watch_min_rtt(ack.min_rtt);
  was_limited_ = is_held_by_controller();
}

void SendControl::collapse_window() {
  window_bytes_ = uncapped_bytes_ = 1;
  wake_delay_ = Duration::zero();
}

void SendControl::on_loss(const LossEvent& loss) {
  apply(controller_->on_loss(loss));
  was_limited_ |= is_held_by_controller();
}

}  // namespace rpc::detail
