#include "lib/protocol/caller.h"

#include <memory>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/status.h"
#include "lib/base/text.h"

namespace rpc::detail {

void Caller::enroll(Call& call) {
  ++context_.counters.pending_calls;
  call.channel = &channel_;
  if (calls_++ != 0) return;
  if (context_.has_many_sessions()) channel_.prefetch();
  // The peer is now on the short timeout, even if nothing can be sent.
  channel_.wake_by(context_.now + context_.config.busy_probe_interval);
}

void Caller::strike_off() {
  --calls_;
  --context_.counters.pending_calls;
}

void Caller::start_small(Call& call, MethodId method, Bytes request) {
  take_slot(call);
  call.position = channel_.queue_small(wire::FrameType::kRequest, call.key, method, request);
  call.sent = Call::Sent::kAll;
  enroll(call);
}

void Caller::start(Call& call) {
  call.sent = Call::Sent::kNothing;
  enroll(call);
  if (has_free_slot()) [[likely]] {
    return send(call);
  }
  call.key = {};
  waiting_.push_back(call);
  if (channel_.terms().slots != 0) ++context_.counters.slot_waits;
}

[[gnu::noinline]] void Caller::add_slot() {
  free_slot_ = slots_.size();
  slots_.grow(free_slot_ + 1);
}

void Caller::take_slot(Call& call) {
  Slot& slot = slots_[free_slot_];
  slot.call = &call;
  call.key = {static_cast<std::uint16_t>(std::exchange(free_slot_, slot.next_free)), ++last_id_};
}

void Caller::send(Call& call) {
  if (free_slot_ == kNoSlot) [[unlikely]] {
    add_slot();
  }
  take_slot(call);
  if (call.request.size() <= wire::whole_message_bytes(channel_.terms().max_datagram_bytes))
      [[likely]] {
    return channel_.queue(wire::FrameType::kRequest, call.key);
  }
  call.is_plain = false;
  call.sending.start(channel_, wire::FrameType::kRequestFragment, call.key, call.request.size());
}

void Caller::on_open() {
  const std::uint32_t limit = channel_.terms().max_message_bytes;
  waiting_.for_each([&](Call& call) {
    if (call.request.size() > limit)
      abandon(call, too_large("request", call.request.size(), limit));
  });
  while (!waiting_.empty() && has_free_slot()) send(waiting_.pop_front());
}

void Caller::drop_messages(Call& call) {
  call.sending.stop(channel_);
  call.receiving.reset();
  call.request.reset();
}

// The record stays valid until it is given back.
void Caller::remove(Call& call) {
  drop_messages(call);
  if (call.key.id != 0) return vacate(call);
  strike_off();
  call.ListNode<SlotQueueTag>::unlink();
}

void Caller::vacate(Call& call) {
  strike_off();
  slots_[call.key.slot] = {.next_free = std::exchange(free_slot_, call.key.slot)};
  if (!waiting_.empty()) [[unlikely]] {
    send_next_waiting();
  }
}

[[gnu::noinline]] void Caller::send_next_waiting() { send(waiting_.pop_front()); }

[[gnu::noinline]] void Caller::complete_borrowing(Call& call, Bytes payload) {
  ResponseParts response{.payload = payload, .borrowed_for = &context_.pool};
  const std::span<std::byte> buffer = call.response_buffer;
  if (!buffer.empty() && buffer.size() >= payload.size()) {
    copy_bytes(payload, buffer.data());
    response.payload = buffer.first(payload.size());
    response.borrowed_for = nullptr;
  }
  complete(call, response);
}

[[gnu::noinline]] void Caller::complete(Call& call, ResponseParts& response) {
  remove(call);
  if (!call.is_awaited) return context_.calls.give_back(call);
  const bool is_ok = response.status.ok();
  ++(is_ok ? context_.counters.calls_succeeded : context_.counters.calls_failed);
  if (call.started_at != kNever && is_ok) {
    context_.call_latency.record(context_.host.read_clock() - call.started_at);
  }
  context_.calls.stop_awaiting(call);
  call_back(call, {}, &response);
}

void Caller::call_back(Call& call, Bytes payload, ResponseParts* response) {
  Context& context = context_;
  if (usually(static_cast<bool>(call.on_done)))
    context.upcalls.run([&] { call.on_done(payload, &context.pool, response); });
  call.on_done.reset();
  context.calls.give_back(call);
}

// The frame stays as a name, which finds that nobody waits for the call.
void Caller::recall_if_unsent(Call& call) {
  if (QueuedFrame* frame = channel_.find_unsent_request(call.position, call.key.id)) {
    frame->is_small = false;
    call.sent = Call::Sent::kNothing;
  }
}

[[gnu::noinline]] void Caller::complete_later(Call& call, absl::Status status,
                                              bool surely_did_not_run) {
  recall_if_unsent(call);
  Execution execution = call.receiving != nullptr ? Execution::kExecuted : Execution::kUnknown;
  if (call.receiving == nullptr && (surely_did_not_run || call.sent != Call::Sent::kAll)) {
    execution = Execution::kNotExecuted;
  }
  context_.calls.stop_awaiting(call);
  ++context_.counters.calls_failed;
  context_.upcalls.defer(
      [on_done = std::exchange(call.on_done, {}), status = std::move(status), execution]() mutable {
        ResponseParts response{.payload = {}, .status = std::move(status), .execution = execution};
        run_callback(on_done, response);
      });
}

[[gnu::noinline]] void Caller::abandon(Call& call, absl::Status status) {
  complete_later(call, std::move(status), false);
  if (call.key.id == 0) {
    remove(call);
    return context_.calls.give_back(call);
  }
  drop_messages(call);
  // An unsent call leaves when its frame comes up, so that the slots also bound the outbox.
  if (call.sent != Call::Sent::kNothing) channel_.queue(wire::FrameType::kCancel, call.key);
}

void Caller::fail_all(const absl::Status& status, bool none_ran) {
  const auto fail = [&](Call& call) {
    if (call.is_awaited) complete_later(call, status, none_ran);
    remove(call);
    context_.calls.give_back(call);
  };
  waiting_.for_each(fail);
  for (const Slot& slot : slots_.all()) {
    if (slot.call != nullptr) fail(*slot.call);
  }
}

bool Caller::on_response(CallKey key, Bytes payload) {
  Call* call = find(key);
  if (call == nullptr) [[unlikely]] {
    return true;
  }
  if (rarely(!is_sent(*call)) || rarely(payload.size() > channel_.terms().max_message_bytes)) {
    return false;
  }
  if (!call->is_plain) [[unlikely]] {
    complete_borrowing(*call, payload);
    return true;
  }
  context_.calls.stop_awaiting(*call);
  ++context_.counters.calls_succeeded;
  call->request.reset();
  vacate(*call);
  call_back(*call, payload, nullptr);
  return true;
}

bool Caller::on_error(const wire::FrameHeader& frame, Bytes message, std::string_view peer) {
  Call* call = find({frame.slot, frame.call_id});
  if (call == nullptr) return true;
  const auto code = static_cast<absl::StatusCode>(frame.method & 0xff);
  if (!(is_sent(*call) || call->sent == Call::Sent::kPart) || code == absl::StatusCode::kOk ||
      frame.flags > static_cast<std::uint8_t>(Execution::kExecuted)) {
    return false;
  }
  ResponseParts response{.payload = {}, .execution = static_cast<Execution>(frame.flags)};
  if (call->deadline() <= context_.arrived_at) {
    // The callee gives up when the caller does, and must not race with the caller's timer.
    response.status = deadline_exceeded();
  } else if (call->is_awaited) {
    const auto cause = static_cast<Cause>(frame.method >> 8);
    response.status =
        make_status(cause, code,
                    cause == Cause::kApplication ? concat(as_text(message))
                                                 : concat(peer, ": ", as_text(message)));
  }
  complete(*call, response);
  return true;
}

bool Caller::on_fragment(CallKey key, const Fragment& fragment) {
  Call* call = find(key);
  if (call == nullptr || !call->is_awaited) return true;
  if (!is_sent(*call)) return false;
  const std::uint32_t size = fragment.header.message_bytes;
  if (call->receiving == nullptr) {
    // The callee has the whole request, and its memory may be what the response needs.
    drop_messages(*call);
    call->is_plain = false;
    call->receiving =
        std::make_unique<InboundMessage>(channel_, key, true, size, call->response_buffer);
  }
  if (call->receiving->size() != size) return false;
  if (!call->receiving->add(fragment)) return true;
  ResponseParts response{.payload = call->receiving->bytes(),
                         .buffer = call->receiving->take_buffer()};
  channel_.queue(wire::FrameType::kRelease, key);
  complete(*call, response);
  return true;
}

void Caller::on_grant(CallKey key, const wire::Grant& grant) {
  if (Call* call = find(key)) call->sending.on_grant(channel_, key, grant);
}

Written Caller::write_request(QueuedFrame& frame, PacketWriter& writer) {
  Call* const found = find(frame.call());
  if (found == nullptr) return Written::kObsolete;
  Call& call = *found;
  const bool is_unsent = call.sent == Call::Sent::kNothing;
  if (call.deadline() <= context_.now && is_unsent) abandon(call, deadline_exceeded());
  if (!call.is_awaited || call.receiving != nullptr) {
    if (is_unsent) {
      remove(call);
      context_.calls.give_back(call);
    }
    return Written::kObsolete;
  }
  if (frame.is_small) return write_small(frame, writer);
  if (frame.type() == wire::FrameType::kRequest) return write_whole(call, writer);
  const Written written =
      call.sending.write(channel_, frame, writer, call.request, call.method, timeout_of(call));
  if (written == Written::kDone && call.sent != Call::Sent::kAll) {
    call.sent = call.sending.is_all_sent() ? Call::Sent::kAll : Call::Sent::kPart;
  }
  return written;
}

wire::Timeout Caller::timeout_of(const Call& call) const {
  return call.deadline() != kNever ? until(call.deadline(), context_.now).count()
                                   : wire::kNoTimeout;
}

Written Caller::write_whole(Call& call, PacketWriter& writer) const {
  const wire::Timeout timeout = timeout_of(call);
  const bool has_timeout = timeout != wire::kNoTimeout;
  const std::size_t size = call.request.size() + (has_timeout ? sizeof(wire::Timeout) : 0);
  if (writer.room() < sizeof(wire::FrameHeader) + size) return Written::kNoRoom;
  writer.put(
      wire::FrameHeader{.type = wire::FrameType::kRequest,
                        .flags = has_timeout ? wire::FrameHeader::kHasTimeout : std::uint8_t{0},
                        .slot = call.key.slot,
                        .method = call.method,
                        .size = static_cast<std::uint16_t>(size),
                        .call_id = call.key.id});
  if (has_timeout) writer.put(timeout);
  writer.put_payload(call.request);
  call.sent = Call::Sent::kAll;
  return Written::kDone;
}

Written Caller::write_grant(const QueuedFrame& frame, PacketWriter& writer) {
  Call* call = find(frame.call());
  if (call == nullptr || call->receiving == nullptr) return Written::kObsolete;
  return call->receiving->write_grant(frame, writer);
}

void Caller::trim() {
  if (slots_.size() <= 1) return;
  slots_.clear();
  free_slot_ = kNoSlot;
  channel_.queue(wire::FrameType::kFloor, {.id = last_id_});
}

}  // namespace rpc::detail
