#include "lib/call/callee.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "lib/base/status.h"
#include "lib/call/frame_writer.h"
#include "lib/memory/access.h"

namespace rpc::detail {

Callee::Callee(Link& link, CallContext& context, Transfers& transfers)
    : link_(link),
      context_(context),
      max_message_bytes_(context.config.limits.max_message_bytes),
      transfers_(transfers) {
  slots_.resize(1);
}

void Callee::open(const wire::CallLimits& limits) {
  max_slots_ = limits.slots();
  max_message_bytes_ = limits.max_message_bytes;
  short_message_bytes_ =
      std::min(wire::short_message_bytes(link_.max_payload_bytes()), max_message_bytes_);
}

[[gnu::noinline]] Callee::Admission Callee::add_slots(wire::CallKey key) {
  const std::uint32_t size = wire::slot_of(key) + 1U;
  if (size > max_slots_) return Admission::kNoSuchSlot;
  const std::uint64_t too_old = std::max(floor_, returned_);
  if (wire::generation_of(key) <= too_old) return judge_old(key);
  const std::uint32_t old_size = slots_.size();
  if (!context_.inbound_slots.has_room(link_.peer(), size - old_size)) {
    returned_ = wire::generation_of(key);
    return Admission::kUnrecorded;
  }
  context_.inbound_slots.acquire(link_.peer(), size - old_size);
  slots_.resize(size);
  for (Slot& slot : slots_.all().subspan(old_size))
    slot.key = wire::make_key(Slot::kUnused, too_old);
  return Admission::kNew;
}

void Callee::shrink(std::uint32_t size) {
  for (Slot& slot : slots_.all().subspan(size)) finish(slot);
  context_.inbound_slots.release(link_.peer(), slots_.size() - size);
  slots_.resize(size);
}

void Callee::on_floor(std::uint64_t generation) {
  floor_ = std::max(floor_, generation);
  // A Floor that had to be sent again may find newer calls in the first slots.
  std::uint32_t size = slots_.size();
  while (size > 1 && wire::generation_of(slots_[size - 1].key) <= floor_) --size;
  shrink(size);
}

void Callee::clear() {
  shrink(1);
  finish(slots_[0]);
}

Unfinished* Callee::unfinished_in(std::uint32_t slot) const {
  return slot < slots_.size() ? slots_[slot].unfinished.get() : nullptr;
}

InboundMessage* Callee::long_request_in(std::uint32_t slot) const {
  const Unfinished* const call = unfinished_in(slot);
  return call != nullptr ? call->request.get() : nullptr;
}

OutboundMessage* Callee::long_response_in(std::uint32_t slot) const {
  const Unfinished* const call = unfinished_in(slot);
  return call != nullptr ? call->response.get() : nullptr;
}

Unfinished& Callee::keep_open(wire::CallKey key) {
  Slot& slot = slots_[wire::slot_of(key)];
  RPC_ASSERT(slot.key == key && slot.unfinished == nullptr);
  ++unfinished_;
  std::unique_ptr<Unfinished>& spare = context_.spare_unfinished;
  slot.unfinished = spare != nullptr ? std::move(spare) : std::make_unique<Unfinished>();
  return *slot.unfinished;
}

[[gnu::noinline]] void Callee::finish(Slot& slot) {
  if (slot.unfinished == nullptr) return;
  --unfinished_;
  std::unique_ptr<Unfinished> call = std::move(slot.unfinished);
  if (call->deferral != nullptr) call->deferral->is_abandoned = true;
  if (call->request != nullptr) context_.inbound_requests.remove(link_.peer());
  if (call->response != nullptr) context_.outbound_responses.remove(link_.peer());
  context_.memory.release(link_.peer(), call->response_bytes);
  if (call->is_unpooled) context_.unpooled_bytes.release(link_.peer(), call->response_bytes);
  *call = {};
  context_.spare_unfinished = std::move(call);
}

InboundMessage& Callee::expect_fragments(wire::CallKey key, std::uint32_t size, Time deadline) {
  Unfinished& call = keep_open(key);
  call.request =
      std::make_unique<InboundMessage>(transfers_.inbound(link_, context_), key, false, size);
  call.deadline = deadline;
  context_.inbound_requests.add(link_.peer());
  return *call.request;
}

bool Callee::on_fragment(wire::CallKey key, const Fragment& fragment,
                         std::optional<Assembled>& whole) {
  InboundMessage* const request = is_current(key) ? long_request_in(wire::slot_of(key)) : nullptr;
  if (request == nullptr) return true;
  if (request->size() != fragment.header.message_bytes) return false;
  if (!request->add(fragment)) return true;
  Slot& slot = slots_[wire::slot_of(key)];
  whole = {request->take_buffer(), slot.unfinished->deadline};
  finish(slot);
  return true;
}

void Callee::on_cancel(wire::CallKey key, Admission admission) {
  if (!is_current(key)) return;
  Slot& slot = slots_[wire::slot_of(key)];
  // An answer that is already on its way confirms the cancellation just as well.
  if (admission != Admission::kNew && slot.unfinished == nullptr) return;
  // Most calls are cancelled by their deadlines.
  if (slot.unfinished != nullptr) on_missed_deadline(*slot.unfinished);
  finish(slot);
  fail(key, make_status(Cause::kCancelled, ""), Execution::kUnknown);
}

void Callee::on_missed_deadline(Unfinished& call) {
  if (call.deferral != nullptr) return;
  const Time now = context_.clock.now();
  PeerTransfers& peer = transfers_.outbound(link_, context_).peer();
  if (call.response != nullptr) {
    call.response->on_overload();
    context_.outbound_responses.note_miss(link_.peer(), peer.outbound_miss, now);
  } else if (call.deadline != kNever) {
    context_.inbound_requests.note_miss(link_.peer(), peer.inbound_miss, now);
  }
}

void Callee::on_release(wire::CallKey key) {
  if (is_current(key) && long_response_in(wire::slot_of(key)) != nullptr) {
    finish(slots_[wire::slot_of(key)]);
  }
}

void Callee::defer(wire::CallKey key, Deferral& deferral) { keep_open(key).deferral = &deferral; }

void Callee::resume(wire::CallKey key) {
  RPC_ASSERT(is_current(key));
  Slot& slot = slots_[wire::slot_of(key)];
  slot.unfinished->deferral = nullptr;
  finish(slot);
}

bool Callee::respond_short(wire::CallKey key, Bytes payload) {
  RPC_ASSERT(is_current(key) && unfinished_in(wire::slot_of(key)) == nullptr);
  if (rarely(payload.size() > short_message_bytes_)) return false;
  write_frame(link_, wire::FrameType::kResponse, key, payload);
  return true;
}

[[gnu::noinline]] void Callee::respond_long(wire::CallKey key, Bytes payload, MsgBuf* buffer) {
  if (payload.size() > max_message_bytes_) {
    return fail(key, too_large("response", payload.size(), max_message_bytes_),
                Execution::kExecuted);
  }
  BufferPool& pool = context_.pool;
  std::optional<MsgBuf> response =
      hold_payload(payload, buffer, [&](std::size_t size) { return pool.allocate(size); });
  const bool is_unpooled = response && Access::block_of(*response)->pool != &pool;
  const PeerId peer = link_.peer();
  if (!response || (is_unpooled && !context_.unpooled_bytes.has_room(peer, payload.size()))) {
    return fail(key, pool_exhausted(payload.size(), pool.limit_bytes()), Execution::kExecuted);
  }
  if (is_unpooled) context_.unpooled_bytes.acquire(peer, payload.size());
  context_.memory.acquire(peer, payload.size());
  context_.outbound_responses.add(peer);
  Unfinished& call = keep_open(key);
  call.response_bytes = payload.size();
  call.is_unpooled = is_unpooled;
  call.response = std::make_unique<OutboundMessage>(transfers_.outbound(link_, context_),
                                                    wire::FrameType::kResponseFragment, key,
                                                    *std::move(response));
}

[[gnu::noinline]] void Callee::fail(wire::CallKey key, const absl::Status& status,
                                    Execution execution) {
  RPC_ASSERT(is_current(key) && unfinished_in(wire::slot_of(key)) == nullptr);
  const std::string_view message(status.message().data(), status.message().size());
  write_frame(
      link_, wire::FrameType::kError, key,
      as_bytes(message.substr(0, wire::short_message_bytes(link_.max_payload_bytes()))),
      wire::ErrorHeader{static_cast<std::uint8_t>(status.code()), cause_of(status), execution});
}

[[gnu::noinline]] void Callee::send_back(wire::CallKey key, std::string_view setting) {
  context_.held_back.add(link_, setting);
  write_frame(link_, wire::FrameType::kReturn, key);
}

[[gnu::noinline]] void Callee::send_back(wire::CallKey key, std::string_view setting,
                                         MethodId method, Bytes payload) {
  context_.held_back.add(link_, setting);
  write_frame(link_, wire::FrameType::kReturn, key, payload, wire::RequestHeader(method));
}

bool Callee::sheds_request(Duration timeout) {
  const PeerTransfers& peer = transfers_.outbound(link_, context_).peer();
  return context_.inbound_requests.sheds(link_.peer(), peer.inbound_miss, timeout,
                                         context_.clock.now());
}

bool Callee::sheds_response(std::size_t size, Duration timeout) {
  const Time now = context_.clock.now();
  PeerTransfers& peer = transfers_.outbound(link_, context_).peer();
  if (!context_.outbound_responses.sheds(link_.peer(), peer.outbound_miss, timeout, now)) {
    return peer.responses.sheds(size, timeout, now);
  }
  // When its turn comes, it must not queue more than it can be sent.
  peer.responses.on_overload(now);
  return true;
}

}  // namespace rpc::detail
