#include "lib/call/callee.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "lib/base/status.h"
#include "lib/call/error_body.h"
#include "lib/call/metadata_frame.h"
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
  if (wire::generation_of(key) <= too_old) return classify_old(key);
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

void Callee::clear(const absl::Status& reason) {
  for (Slot& slot : slots_.all()) finish(slot, &reason);
  shrink(1);
}

ActiveCall* Callee::active_call_in(std::uint32_t slot) const {
  return slot < slots_.size() ? slots_[slot].active.get() : nullptr;
}

InboundMessage* Callee::long_request_in(std::uint32_t slot) const {
  const ActiveCall* const call = active_call_in(slot);
  return call != nullptr ? call->request.get() : nullptr;
}

OutboundMessage* Callee::long_response_in(std::uint32_t slot) const {
  const ActiveCall* const call = active_call_in(slot);
  return call != nullptr ? call->response.get() : nullptr;
}

StreamFlow* Callee::stream_in(std::uint32_t slot) const {
  const ActiveCall* const call = active_call_in(slot);
  return call != nullptr && call->deferral != nullptr ? call->deferral->stream : nullptr;
}

ActiveCall& Callee::activate(wire::CallKey key) {
  Slot& slot = slots_[wire::slot_of(key)];
  RPC_ASSERT(slot.key == key && slot.active == nullptr);
  ++active_calls_;
  slot.active = context_.active_calls.make();
  return *slot.active;
}

[[gnu::noinline]] void Callee::finish(Slot& slot, const absl::Status* reason) {
  if (slot.active == nullptr) return;
  --active_calls_;
  const ObjectPool<ActiveCall>::Pointer call = std::move(slot.active);
  const PeerId peer = link_.peer();
  if (call->deferral != nullptr) {
    call->deferral->is_abandoned = true;
    ++context_.abandoned_requests;
    if (StreamFlow* const stream = call->deferral->stream) {
      stream->detach();
      stream->owner().on_abandoned(
          reason != nullptr ? *reason : make_status(Cause::kCancelled, "the caller cancelled"));
    }
    if (call->deferral->is_watched) {
      context_.upcalls.defer([stop = call->deferral->stop]() mutable { stop.request_stop(); });
    }
  }
  if (call->request != nullptr) context_.inbound_requests.end(peer, call->transfer);
  if (call->response != nullptr) {
    context_.outbound_responses.end(peer, call->transfer);
    context_.memory.release(peer, call->transfer.size);
    if (call->is_unpooled) context_.unpooled_bytes.release(peer, call->transfer.size);
  }
}

InboundMessage& Callee::expect_fragments(const IncomingRequest& request, wire::MessageShape shape,
                                         bool awaits_place) {
  ActiveCall& call = activate(request.key);
  call.request = context_.inbound_messages.make(
      transfers_.inbound(link_, context_), request.key, false, shape,
      InboundMessage::BulkTarget{.awaits_place = awaits_place}, max_message_bytes_);
  call.deadline = request.deadline;
  call.method = request.method;
  call.transfer =
      context_.inbound_requests.start(link_.peer(), shape.bulk_bytes, context_.clock.now());
  return *call.request;
}

IncomingRequest Callee::announced(wire::CallKey key) const {
  const ActiveCall& call = *active_call_in(wire::slot_of(key));
  return {key, call.deadline, call.method, {}};
}

AssembledMessage Callee::take_assembled(wire::CallKey key) {
  Slot& slot = slots_[wire::slot_of(key)];
  AssembledMessage request = slot.active->request->take();
  context_.inbound_requests.on_complete(slot.active->transfer, peer().inbound,
                                        context_.clock.now());
  finish(slot);
  return request;
}

void Callee::on_cancel(wire::CallKey key, Admission admission, bool is_late) {
  if (!is_current(key)) return;
  Slot& slot = slots_[wire::slot_of(key)];
  // An answer that is already on its way confirms the cancellation just as well.
  if (admission != Admission::kNew && slot.active == nullptr) return;
  if (const ActiveCall* const call = is_late ? slot.active.get() : nullptr) {
    const Time now = context_.clock.now();
    if (call->request != nullptr) {
      context_.inbound_requests.on_missed_deadline(call->transfer, peer().inbound, now);
    } else if (call->response != nullptr) {
      context_.outbound_responses.on_missed_deadline(call->transfer, peer().outbound, now);
    }
  }
  finish(slot, is_late ? &deadline_exceeded() : nullptr);
  fail(key, make_status(Cause::kCancelled, ""), Execution::kUnknown);
}

void Callee::abort(wire::CallKey key, const absl::Status& reason) {
  finish(slots_[wire::slot_of(key)], &reason);
  fail(key, reason, Execution::kExecuted);
}

void Callee::on_release(wire::CallKey key) {
  if (!is_current(key) || long_response_in(wire::slot_of(key)) == nullptr) return;
  Slot& slot = slots_[wire::slot_of(key)];
  context_.outbound_responses.on_complete(slot.active->transfer, peer().outbound,
                                          context_.clock.now());
  finish(slot);
}

void Callee::defer(wire::CallKey key, Deferral& deferral) { activate(key).deferral = &deferral; }

void Callee::resume(wire::CallKey key) {
  RPC_ASSERT(is_current(key));
  Slot& slot = slots_[wire::slot_of(key)];
  const Deferral& deferral = *std::exchange(slot.active->deferral, nullptr);
  if (deferral.stream != nullptr) deferral.stream->detach();
  finish(slot);
}

void Callee::respond_short(wire::CallKey key, Bytes payload) {
  RPC_ASSERT(is_current(key) && active_call_in(wire::slot_of(key)) == nullptr);
  RPC_ASSERT(is_short(payload));
  write_frame(link_, wire::FrameType::kResponse, key, payload);
}

[[gnu::flatten, gnu::noinline]] absl::StatusCode Callee::respond(wire::CallKey key, Bytes payload,
                                                                 MsgBuf* buffer,
                                                                 const OutboundParts& parts) {
  const auto fail_with = [&](const absl::Status& error) {
    fail(key, error, Execution::kExecuted);
    return error.code();
  };
  const MessageSizes sizes{payload.size(), parts.metadata.size(),
                           parts.body != nullptr ? parts.body->size() : 0};
  if (!sizes.fit(max_message_bytes_)) {
    return fail_with(check_size("response", sizes, max_message_bytes_));
  }
  if (const MetadataFrame frame{payload, parts.metadata}; sizes.body == 0 && frame.fits(link_)) {
    frame.write(link_, wire::FrameType::kResponseWithMetadata, key);
    return absl::StatusCode::kOk;
  }
  BufferPool& pool = context_.pool;
  std::optional<MsgBuf> response =
      hold_payload(payload, buffer, [&](std::size_t size) { return allocate_response(size); });
  const bool is_unpooled = sizes.body != 0 || (response && !response->empty() &&
                                               Access::block_of(*response)->pool != &pool);
  const PeerId peer = link_.peer();
  const std::size_t size = sizes.payload + sizes.body;
  if (!response || (is_unpooled && !context_.unpooled_bytes.has_room(peer, size))) {
    return fail_with(pool_exhausted(size, pool.limit_bytes()));
  }
  if (is_unpooled) context_.unpooled_bytes.acquire(peer, size);
  context_.memory.acquire(peer, size);
  ActiveCall& call = activate(key);
  call.transfer = context_.outbound_responses.start(peer, size, context_.clock.now());
  call.is_unpooled = is_unpooled;
  call.response = context_.outbound_messages.make(transfers_.outbound(link_, context_),
                                                  wire::FrameType::kResponseFragment, key,
                                                  *std::move(response), parts);
  return absl::StatusCode::kOk;
}

// Handlers that answer later can owe one peer more than admission foresaw. What exceeds its share
// goes to the heap, as far as the pool could have held it, which leaves the pool to the others.
Block* Callee::allocate_response(std::size_t size) {
  const MemoryShares& memory = context_.memory;
  if (usually(memory.has_room_for_all()) || memory.has_room(link_.peer(), size))
    return context_.pool.allocate(size);
  const std::size_t free = context_.pool.account()->free_bytes(Purpose::kResponse);
  return context_.unpooled_bytes.used() + size <= free ? allocate_on_heap(size) : nullptr;
}

[[gnu::noinline]] void Callee::fail(wire::CallKey key, const absl::Status& status,
                                    Execution execution, const Metadata& metadata) {
  RPC_ASSERT(is_current(key) && active_call_in(wire::slot_of(key)) == nullptr);
  const std::size_t room = wire::short_message_bytes(link_.max_payload_bytes());
  write_frame(link_, wire::FrameType::kError, key,
              as_bytes(encode_error(status, execution, metadata, room)));
}

[[gnu::noinline]] void Callee::return_call(wire::CallKey key, std::string_view setting) {
  context_.held_back.add(link_, setting);
  write_frame(link_, wire::FrameType::kReturn, key);
}

[[gnu::noinline]] void Callee::return_call(wire::CallKey key, std::string_view setting,
                                           MethodId method, Bytes payload) {
  context_.held_back.add(link_, setting);
  write_frame(link_, wire::FrameType::kReturn, key, payload, wire::RequestHeader(method));
}

bool Callee::sheds_request(std::size_t size, Duration timeout) {
  return context_.inbound_requests.sheds(link_.peer(), peer().inbound, size, timeout,
                                         context_.clock.now());
}

bool Callee::sheds_response(std::size_t size, Duration timeout) {
  return context_.outbound_responses.sheds(link_.peer(), peer().outbound, size, timeout,
                                           context_.clock.now());
}

}  // namespace rpc::detail
