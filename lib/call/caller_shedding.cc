// Load shedding in the Caller, which refuses calls that would be answered too late.
#include "lib/base/status.h"
#include "lib/call/caller.h"
#include "lib/call/connection.h"
#include "lib/call/frame_writer.h"

namespace rpc::detail {
namespace {

// The Ping's link may since have closed, moved to another address, or been given a rate limit.
bool can_receive_pong(const Throttle& throttle, const LinkTable& links) {
  Link* const link = links.find(throttle.pinged_link().id);
  return link != nullptr && link->token() == throttle.pinged_link().token &&
         link->state() == Link::State::kOpen && PeerThrottles::find(*link) == &throttle;
}

}  // namespace

void Caller::on_deadline(Call& call) {
  // Many streams are meant to last until their deadlines, so those do not indicate overload.
  if (max_slots_ != 0 && call.stream() == nullptr) {
    Throttle& throttle = PeerThrottles::find_or_add(link_, context_.throttled_peers);
    const Time now = context_.clock.now();
    throttle.on_missed_deadline(call.timeout, now);
    if (call.was_delayed || !was_sent(call)) throttle.on_late_departure(call.timeout, now);
    call.ticket = throttle.ticket(call.timeout);
  }
  note_overload(call);
  abandon(call, overload_error(deadline_exceeded(), call.method));
}

void Caller::note_overload(const Call& call) {
  if (call.long_request == nullptr || call.deadline == kNever) return;
  transfers_.outbound(link_, context_)
      .peer()
      .own_requests.on_overload(call.timeout, context_.clock.now());
}

// Adds the peer and the method to `reason`, which must be one of the static statuses. The result is
// cached, because under overload most calls fail, and building each status would add to the load.
absl::Status Caller::overload_error(const absl::Status& reason, MethodId method) {
  const std::string peer = peer_name();
  const auto make = [&] {
    return with_call_message(reason, peer, context_.method_names.find(method));
  };
  Throttle* const throttle = PeerThrottles::find(link_);
  return throttle != nullptr ? throttle->errors().find(reason, peer, method, make) : make();
}

std::string Caller::peer_name() const { return Connection::of(link_).peer_name(); }

// Whether the throttle refuses a new call.
bool Caller::refuses(Duration timeout) {
  if (link_.peer_attachment() == nullptr) return false;
  const Time now = context_.clock.now();
  PeerThrottles::remove_expired(link_, now);
  Throttle* const throttle = PeerThrottles::find(link_);
  if (throttle == nullptr || timeout >= wire::RequestHeader::kNoTimeout) return false;
  if (throttle->awaits_pong() && !can_receive_pong(*throttle, link_.context().links))
    throttle->give_up_ping();
  if (throttle->starts_ping({link_.id(), link_.token()}, now)) {
    write_frame(link_, wire::FrameType::kPing, wire::CallKey{throttle->ping_id()});
  }
  return throttle->refuses(timeout, link_.peer_heard_at(), now);
}

void Caller::on_pong(wire::CallKey key) {
  if (is_checking_callee_) end_callee_check();
  if (Throttle* const throttle = PeerThrottles::find(link_))
    throttle->on_pong(static_cast<std::uint64_t>(key), link_.min_rtt(), context_.clock.now());
}

// Whether to shed a call that has been queued locally, and is about to be sent for the first time.
bool Caller::sheds(Call& call, Duration timeout) {
  const Time now = context_.clock.now();
  if (call.deadline == kNever || call.deadline <= now || call.deadline - now >= timeout / 2) {
    return false;
  }
  call.state = Call::State::kAwaitedWithExtras;
  call.was_delayed = true;
  call.timeout = timeout;
  Throttle* const throttle = PeerThrottles::find(link_);
  if (throttle == nullptr || !throttle->sheds_delayed(timeout, now)) return false;
  ++context_.counters.calls_shed;
  return true;
}

}  // namespace rpc::detail
