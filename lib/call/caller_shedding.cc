// The calls that a Caller refuses by itself, because they would be answered too late.
#include <memory>

#include "lib/base/status.h"
#include "lib/call/caller.h"
#include "lib/call/frame_writer.h"

namespace rpc::detail {

void Caller::on_deadline(Call& call) {
  if (max_slots_ != 0) {
    if (throttle_ == nullptr) throttle_ = std::make_unique<Throttle>();
    checked_from_bytes_ = 0;
    throttle_->on_missed_deadline(call.timeout, context_.clock.now());
  }
  if (call.long_request != nullptr) call.long_request->on_overload();
  abandon(call, deadline_exceeded());
}

void Caller::end_throttle() {
  throttle_.reset();
  checked_from_bytes_ = short_message_bytes_ + 1;
}

// For a new call.
bool Caller::refuses(std::size_t size, std::optional<Duration> timeout) {
  const Time now = context_.clock.now();
  if (throttle_ != nullptr && throttle_->has_lapsed(now)) end_throttle();
  if (!timeout || *timeout >= wire::RequestHeader::kNoTimeout || max_slots_ == 0) return false;
  if (throttle_ != nullptr) {
    if (throttle_->starts_ping(now)) {
      write_frame(link_, wire::FrameType::kPing, wire::CallKey{throttle_->ping_id()});
    }
    if (throttle_->refuses(*timeout, calls_, link_.heard_at(), now)) return true;
  }
  return size > short_message_bytes_ &&
         transfers_.outbound(link_, context_).peer().requests.sheds(size, *timeout, now);
}

void Caller::on_pong(wire::CallKey key) {
  if (throttle_ == nullptr) return;
  throttle_->on_pong(static_cast<std::uint64_t>(key), calls_, link_.min_rtt(),
                     context_.clock.now());
}

// For a call that has waited here, and is about to be sent for the first time.
bool Caller::sheds(const Call& call, Duration timeout) {
  const Time now = context_.clock.now();
  if (throttle_ == nullptr || call.deadline == kNever || call.deadline <= now ||
      !throttle_->sheds(timeout - (call.deadline - now), timeout, now)) {
    return false;
  }
  ++context_.counters.calls_shed;
  return true;
}

}  // namespace rpc::detail
