#include "lib/protocol/callee.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "lib/base/status.h"

namespace rpc::detail {

Callee::Novelty Callee::admit(CallKey key) {
  if (key.id <= floor_) [[unlikely]] {
    return Novelty::kOld;
  }
  if (key.slot >= slots_.size()) [[unlikely]] {
    if (key.slot >= channel_.terms().slots) return Novelty::kNoSuchSlot;
    if (!grow(key.slot + 1U)) return Novelty::kTooManySlots;
  }
  Slot& slot = slots_[key.slot];
  if (key.id <= slot.id) [[unlikely]] {
    return key.id == slot.id ? Novelty::kCurrent : Novelty::kOld;
  }
  end(slot);
  slot.id = key.id;
  slot.state = State::kRunning;
  ++active_;
  return Novelty::kNew;
}

[[gnu::noinline]] bool Callee::grow(std::uint32_t size) {
  Context& context = channel_.context();
  const std::size_t more = size - std::max<std::size_t>(slots_.size(), 1);
  if (context.inbound_slots + more > context.config.max_inbound_slots) return false;
  context.inbound_slots += more;
  slots_.resize(size);
  slots_[0].id = std::max(slots_[0].id, trimmed_id_);
  return true;
}

void Callee::end(Slot& slot) {
  if (slot.state >= State::kReceiving) [[unlikely]] {
    end_active(slot);
  }
  slot.answer.reset();
  slot.state = State::kEnded;
}

[[gnu::noinline]] void Callee::end_active(Slot& slot) {
  --active_;
  if (slot.deferral != nullptr) std::exchange(slot.deferral, nullptr)->is_abandoned = true;
  if (slot.transfer == nullptr) return;
  slot.transfer->response.stop(channel_);
  channel_.context().unpooled_bytes -= slot.transfer->unpooled_bytes;
  slot.transfer.reset();
}

[[gnu::noinline]] void Callee::expect_fragments(CallKey key, std::uint32_t size, Time deadline) {
  Slot& slot = slots_[key.slot];
  slot.state = State::kReceiving;
  slot.transfer = std::make_unique<Transfer>();
  slot.transfer->request.emplace(channel_, key, false, size);
  slot.transfer->deadline = deadline;
}

bool Callee::on_fragment(CallKey key, const Fragment& fragment, std::optional<Assembled>& whole) {
  Slot* slot = find(key, State::kReceiving);
  if (slot == nullptr) return true;
  InboundMessage& message = *slot->transfer->request;
  if (message.size() != fragment.header.message_bytes) return false;
  if (!message.add(fragment)) return true;
  whole = {message.take_buffer(), slot->transfer->deadline};
  slot->transfer.reset();
  slot->state = State::kRunning;
  return true;
}

void Callee::on_cancel(CallKey key) {
  Slot& slot = slots_[key.slot];
  // An answer that is already on its way confirms the cancellation just as well.
  if (slot.state < State::kReceiving) return;
  end(slot);
  slot.state = State::kFailed;
  slot.execution = Execution::kUnknown;
  slot.code_and_cause = wire::pack_error(code_of(Cause::kCancelled), Cause::kCancelled);
  channel_.queue(wire::FrameType::kError, key);
}

void Callee::on_release(CallKey key) {
  if (Slot* slot = find(key, State::kSending)) end(*slot);
}

void Callee::on_grant(CallKey key, const wire::Grant& grant) {
  if (Slot* slot = find(key, State::kSending))
    slot->transfer->response.on_grant(channel_, key, grant);
}

void Callee::on_floor(std::uint64_t id) {
  floor_ = std::max(floor_, id);
  // A Floor that had to be sent again may find newer calls in the first slots.
  while (slots_.size() > 1 && slots_.back().id <= floor_) {
    end(slots_.back());
    slots_.pop_back();
    --channel_.context().inbound_slots;
  }
  slots_.shrink_to_fit();
  if (slots_.size() == 1 && slots_.front().id <= floor_) clear();
}

void Callee::respond(CallKey key, Payload&& response) {
  Slot& slot = slots_[key.slot];
  slot.answer = std::move(response);
  if (slot.answer.size() > wire::whole_message_bytes(channel_.terms().max_datagram_bytes))
      [[unlikely]] {
    return send_large(slot, key);
  }
  channel_.queue(wire::FrameType::kResponse, key);
  set_responded(slot);
}

void Callee::respond_small(CallKey key, Bytes response) {
  static_assert(sizeof(Payload::Small) <= wire::whole_message_bytes(wire::kMinDatagramBytes));
  channel_.queue_small(wire::FrameType::kResponse, key, 0, response);
  set_responded(slots_[key.slot]);
}

void Callee::set_responded(Slot& slot) {
  --active_;
  slot.deferral = nullptr;
  slot.state = State::kResponded;
}

[[gnu::noinline]] void Callee::send_large(Slot& slot, CallKey key) {
  Context& context = channel_.context();
  const std::uint32_t unpooled =
      slot.answer.block()->pool != &context.pool ? slot.answer.size() : 0;
  if (context.unpooled_bytes + unpooled > context.pool.limit_bytes()) {
    return fail(key, pool_exhausted(unpooled, context.pool.limit_bytes()), Execution::kExecuted);
  }
  context.unpooled_bytes += unpooled;
  slot.deferral = nullptr;
  slot.state = State::kSending;
  slot.transfer = std::make_unique<Transfer>();
  slot.transfer->unpooled_bytes = unpooled;
  slot.transfer->response.start(channel_, wire::FrameType::kResponseFragment, key,
                                slot.answer.size());
}

[[gnu::noinline]] void Callee::fail(CallKey key, const absl::Status& status, Execution execution) {
  Slot& slot = slots_[key.slot];
  const std::string_view message =
      std::string_view(status.message().data(), status.message().size())
          .substr(0, wire::whole_message_bytes(channel_.terms().max_datagram_bytes));
  --active_;
  slot.deferral = nullptr;
  slot.answer = Payload(copy_anywhere(&channel_.context().pool, as_bytes(message)));
  slot.state = State::kFailed;
  slot.execution = execution;
  slot.code_and_cause = wire::pack_error(status.code(), cause_of(status));
  channel_.queue(wire::FrameType::kError, key);
}

Written Callee::write_answer(const QueuedFrame& frame, PacketWriter& writer) {
  const bool is_error = frame.type() == wire::FrameType::kError;
  const Slot* slot = find(frame.call(), is_error ? State::kFailed : State::kResponded);
  if (slot == nullptr) [[unlikely]] {
    return Written::kObsolete;
  }
  if (frame.is_small) return write_small(frame, writer);
  if (writer.room() < sizeof(wire::FrameHeader) + slot->answer.size()) return Written::kNoRoom;
  writer.put(wire::FrameHeader{
      .type = frame.type(),
      .flags = is_error ? static_cast<std::uint8_t>(slot->execution) : std::uint8_t{0},
      .slot = frame.header.slot,
      .method = is_error ? slot->code_and_cause : std::uint16_t{0},
      .size = static_cast<std::uint16_t>(slot->answer.size()),
      .call_id = frame.header.call_id});
  writer.put_payload(slot->answer);
  return Written::kDone;
}

Written Callee::write_fragment(QueuedFrame& frame, PacketWriter& writer) {
  Slot* slot = find(frame.call(), State::kSending);
  if (slot == nullptr) return Written::kObsolete;
  return slot->transfer->response.write(channel_, frame, writer, slot->answer, 0, wire::kNoTimeout);
}

Written Callee::write_grant(const QueuedFrame& frame, PacketWriter& writer) {
  Slot* slot = find(frame.call(), State::kReceiving);
  return slot != nullptr ? slot->transfer->request->write_grant(frame, writer) : Written::kObsolete;
}

void Callee::trim() {
  for (Slot& slot : slots_) end(slot);
  if (slots_.size() == 1) trimmed_id_ = std::exchange(slots_, {}).front().id;
}

void Callee::clear() {
  trim();
  channel_.context().inbound_slots -= std::max<std::size_t>(slots_.size(), 1) - 1;
  slots_ = std::vector<Slot>();
}

}  // namespace rpc::detail
