// The Caller's queue of calls that wait for a slot: because none is free, because the callee
// returned them, or because the callee's liveness is being checked.
#include <algorithm>
#include <chrono>
#include <utility>

#include "lib/base/status.h"
#include "lib/call/caller.h"
#include "lib/call/frame_writer.h"
#include "lib/memory/access.h"

namespace rpc::detail {

// Gives the freed slot whose record is `call` to the first waiting call that is not shed.
[[gnu::noinline]] void Caller::hand_off_slot(Call& call) {
  context_.deadline_clock.stop_sharing();
  while (!waiting_.empty() && sheds(waiting_.front(), waiting_.front().timeout)) {
    abandon(waiting_.front(), overload_error(shed_by_caller(), waiting_.front().method));
  }
  if (waiting_.empty()) return add_free(call);
  spare_ = std::move(slots_[wire::slot_of(call.key)]);
  send_held(take_waiting(wire::next_key(call.key)));
}

// Gives an empty slot to the call that has waited longest.
Call& Caller::take_waiting(wire::CallKey key) {
  Call& call = waiting_.pop_front();
  slots_[wire::slot_of(key)].reset(&call);
  call.key = key;
  return call;
}

void Caller::remove_waiting(Call& call) {
  context_.calls.count_end();
  --calls_;
  delete &call;
}

[[gnu::noinline]] bool Caller::on_return(wire::CallKey key, Bytes body) {
  Call* const call = find(key);
  if (call == nullptr) return true;
  if (!call->is_awaited()) {
    release_failed(*call);
    return true;
  }
  StreamFlow* const stream = call->stream();
  if (call->has_response_begun || (stream != nullptr && stream->has_transferred())) return false;
  if (call->long_request != nullptr) {
    call->long_request.reset();
  } else {
    // If the body is shorter than its header, the subtraction wraps and the check fails too.
    if (body.size() - sizeof(wire::RequestHeader) > short_message_bytes_) return false;
    call->request = copy_anywhere(&context_.pool, body.subspan(sizeof(wire::RequestHeader)));
  }
  if (stream != nullptr) stream->detach();
  hold_back(*call);
  return true;
}

// Puts a returned call at the front of the queue, and parks its slot.
void Caller::hold_back(Call& call) {
  context_.deadline_clock.stop_sharing();
  const Time now = context_.clock.now();
  const std::uint16_t slot = wire::slot_of(call.key);
  waiting_.push_front(*std::exchange(slots_[slot], std::make_unique<Call>(*this)).release());
  slots_[slot]->key = call.key;
  call.state = Call::State::kAwaitedWithExtras;
  call.timeout = until(call.deadline, now);
  context_.deadlines.schedule(call, call.deadline);
  if (call.alias == CallId()) {
    context_.directory.set_alias(call, {static_cast<std::uint64_t>(call.key)});
  }
  ++context_.counters.slot_waits;

  floor_ = std::max(floor_, wire::generation_of(call.key));
  if (parked_ == nullptr) parked_ = std::make_unique<ParkedSlots>();
  parked_->park(slot, now, retry_round_trip());
  parked_->returns_tiny_calls |= call.request.size() <= MemoryShares::kTinyBytes;
  wake_by(parked_->retry_at());
  if (free_ != nullptr) hand_off_slot(take_free());
}

bool Caller::may_overtake_returned(std::size_t size) const {
  return size <= MemoryShares::kTinyBytes && !parked_->returns_tiny_calls;
}

Call& Caller::unpark() {
  Call& record = *slots_[parked_->unpark()];
  // On a new slot, the callee returns any generation up to the last that it had no slot for.
  record.key = std::max(record.key, wire::make_key(wire::slot_of(record.key), floor_));
  return record;
}

// Unparks a slot, or else adds one if the limit allows.
void Caller::open_slot() {
  parked_ == nullptr || parked_->empty() ? add_slot() : add_free(unpark());
}

[[gnu::noinline]] void Caller::retry_held_back() {
  // After a long back-off, the callee may be waiting for a tiny call that is further back in the
  // queue, so move one to the front.
  if (parked_->is_stuck()) {
    waiting_.visit_while([this](Call& call) {
      if (!may_overtake_returned(call.request.size())) return true;
      call.ListNode<WaitingTag>::unlink();
      waiting_.push_front(call);
      return false;
    });
  }
  const bool was_backing_off = parked_->is_backing_off();
  for (std::uint32_t left = parked_->retry(context_.clock.now(), retry_round_trip());
       left != 0 && !waiting_.empty(); --left) {
    open_slot();
    if (free_ == nullptr) break;
    hand_off_slot(take_free());
  }
  const bool uses_every_slot = parked_->empty() && slots_.size() == max_slots_;
  if (was_backing_off || (!waiting_.empty() && !uses_every_slot)) return;
  // The back-off ends here, and starts again if another call is returned. The parked slots go to
  // the end of the free list, so that calls prefer the slots that the callee has already allocated.
  Call** end = &free_;
  while (*end != nullptr) end = &(*end)->next_free;
  for (; !parked_->empty(); end = &(*end)->next_free) *end = &unpark();
  *end = nullptr;
  parked_.reset();
}

// The check costs a round trip, which is small compared with a silence this long.
Time Caller::quiet_at() const {
  return link_.heard_at() + std::max<Duration>(32 * link_.min_rtt(), std::chrono::milliseconds(10));
}

void Caller::check_callee_if_quiet() {
  if (!is_idle() || is_checking_callee_ || context_.clock.now() < quiet_at()) return;
  set_checking_callee(true);
  write_frame(link_, wire::FrameType::kPing, {});
}

void Caller::set_checking_callee(bool is_checking) {
  is_checking_callee_ = is_checking;
  slow_path_from_bytes_ = is_checking ? 0 : short_message_bytes_ + 1;
}

void Caller::end_callee_check() {
  set_checking_callee(false);
  while (!waiting_.empty()) {
    if (free_ == nullptr) open_slot();
    if (free_ == nullptr) return;
    hand_off_slot(take_free());
  }
}

Duration Caller::retry_round_trip() const {
  return std::max<Duration>(link_.probe_timeout(), std::chrono::milliseconds(1));
}

}  // namespace rpc::detail
