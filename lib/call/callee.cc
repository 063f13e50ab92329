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
  if (wire::generation_of(key) <= floor_) return Admission::kRepeat;
  const std::uint32_t old_size = slots_.size();
  if (!context_.inbound_slots.has_room(size - old_size)) return Admission::kTooManySlots;
  context_.inbound_slots.acquire(size - old_size);
  slots_.resize(size);
  for (std::uint32_t slot = old_size; slot < size; ++slot) {
    slots_[slot].key = wire::make_key(slot, floor_);
  }
  return Admission::kNew;
}

void Callee::shrink(std::uint32_t size) {
  for (Slot& slot : slots_.all().subspan(size)) finish(slot);
  context_.inbound_slots.release(slots_.size() - size);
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

Callee::Unfinished* Callee::unfinished_in(std::uint32_t slot) const {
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

Callee::Unfinished& Callee::keep_open(wire::CallKey key) {
  Slot& slot = slots_[wire::slot_of(key)];
  RPC_ASSERT(slot.key == key && slot.unfinished == nullptr);
  ++unfinished_;
  slot.unfinished = spare_ != nullptr ? std::move(spare_) : std::make_unique<Unfinished>();
  return *slot.unfinished;
}

[[gnu::noinline]] void Callee::finish(Slot& slot) {
  if (slot.unfinished == nullptr) return;
  --unfinished_;
  spare_ = std::move(slot.unfinished);
  if (spare_->deferral != nullptr) spare_->deferral->is_abandoned = true;
  context_.unpooled_bytes.release(spare_->unpooled_bytes);
  *spare_ = {};
}

void Callee::expect_fragments(wire::CallKey key, std::uint32_t size, Time deadline) {
  Unfinished& call = keep_open(key);
  call.request =
      std::make_unique<InboundMessage>(transfers_.inbound(link_, context_), key, false, size);
  call.deadline = deadline;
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
  finish(slot);
  fail(key, make_status(Cause::kCancelled, ""), Execution::kUnknown);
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

void Callee::respond(wire::CallKey key, Bytes payload, MsgBuf* buffer) {
  RPC_ASSERT(is_current(key) && unfinished_in(wire::slot_of(key)) == nullptr);
  if (rarely(payload.size() > short_message_bytes_)) return respond_long(key, payload, buffer);
  write_frame(link_, wire::FrameType::kResponse, key, payload);
}

[[gnu::noinline]] void Callee::respond_long(wire::CallKey key, Bytes payload, MsgBuf* buffer) {
  if (payload.size() > max_message_bytes_) {
    return fail(key, too_large("response", payload.size(), max_message_bytes_),
                Execution::kExecuted);
  }
  BufferPool& pool = context_.pool;
  std::optional<MsgBuf> response =
      hold_payload(payload, buffer, [&](std::size_t size) { return pool.allocate(size); });
  const std::size_t unpooled =
      response && Access::block_of(*response)->pool != &pool ? payload.size() : 0;
  if (!response || !context_.unpooled_bytes.has_room(unpooled)) {
    return fail(key, pool_exhausted(payload.size(), pool.limit_bytes()), Execution::kExecuted);
  }
  context_.unpooled_bytes.acquire(unpooled);
  Unfinished& call = keep_open(key);
  call.unpooled_bytes = unpooled;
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

}  // namespace rpc::detail
