// How a Connection handles the less common frames, and frames that were lost or delayed.
#include <bit>
#include <cstring>
#include <optional>

#include "lib/call/connection.h"
#include "lib/call/metadata_frame.h"

namespace rpc::detail {

using wire::FrameType;

// Handles a call that `Callee::admit` did not find new. `request` and `payload` are given only for
// a short request. Returns false if the packet is malformed.
[[gnu::noinline]] bool Connection::on_unadmitted(Callee::Admission admission, wire::CallKey key,
                                                 std::optional<wire::RequestHeader> request,
                                                 Bytes payload) {
  if (admission != Callee::Admission::kUnrecorded) {
    if (admission == Callee::Admission::kNoSuchSlot) return false;
    if (request) ++context_.counters.duplicate_requests;
  } else if (request) {
    callee_.return_call(key, "max_inbound_slots", request->method(), payload);
  } else {
    callee_.return_call(key, "max_inbound_slots");
  }
  return true;
}

[[gnu::flatten, gnu::noinline]] bool Connection::on_other_frame(FrameType type, wire::CallKey key,
                                                                Bytes body, Time arrived_at,
                                                                RequestSink& sink) {
  switch (type) {
    case FrameType::kRequestGrant:
    case FrameType::kResponseGrant: {
      if (body.size() != sizeof(wire::Grant)) return false;
      OutboundMessage* const message = find_outbound(key, type == FrameType::kResponseGrant);
      if (message != nullptr) message->on_grant(load<wire::Grant>(body.data()));
      return true;
    }
    case FrameType::kAnnounce: {
      if (body.size() != sizeof(wire::Announcement)) return false;
      const auto announcement = load<wire::Announcement>(body.data());
      return wire::is_valid(announcement.shape, max_message_bytes()) &&
             on_announcement(key, announcement, arrived_at, sink, std::nullopt);
    }
    case FrameType::kRequestPull:
    case FrameType::kResponsePull:
    case FrameType::kRequestOffer:
    case FrameType::kResponseOffer:
      return on_direct_frame(type, key, body, sink);
    case FrameType::kCallerData:
    case FrameType::kCalleeData: {
      StreamFlow* const stream = find_stream(key, type == FrameType::kCalleeData);
      return stream == nullptr || stream->on_data(body);
    }
    case FrameType::kCallerCredit:
    case FrameType::kCalleeCredit: {
      StreamFlow* const stream = find_stream(key, type == FrameType::kCalleeCredit);
      return stream == nullptr || stream->on_credit(body);
    }
    case FrameType::kRequestWithMetadata:
      return on_request_with_metadata(key, body, arrived_at, sink);
    case FrameType::kResponseWithMetadata:
      return caller_.on_response_with_metadata(key, body);
    case FrameType::kGoAway:
      context_.observer.on_peer_draining(*this);
      return true;
    case FrameType::kPing:
      write_frame(link_, FrameType::kPong, key);
      return true;
    case FrameType::kPong:
      caller_.on_pong(key);
      return true;
    case FrameType::kError:
      return caller_.on_error(key, body, arrived_at);
    case FrameType::kReturn:
      return caller_.on_return(key, body);
    case FrameType::kCancel: {
      // A Cancel that overtakes its request takes the slot, so the request becomes a duplicate.
      const Callee::Admission admission = callee_.admit(key);
      if (admission > Callee::Admission::kDuplicate) return on_unadmitted(admission, key);
      callee_.on_cancel(key, admission,
                        !body.empty() && load<Cause>(body.data()) == Cause::kDeadlineExceeded);
      return true;
    }
    case FrameType::kRelease:
      callee_.on_release(key);
      return true;
    case FrameType::kFloor:
      callee_.on_floor(wire::generation_of(key));
      return true;
    case FrameType::kDrain:
      if (body.size() != sizeof(Cause)) return false;
      on_drain(load<Cause>(body.data()));
      return true;
    default:
      return false;
  }
}

[[gnu::noinline]] bool Connection::on_request_with_metadata(wire::CallKey key, Bytes body,
                                                            Time arrived_at, RequestSink& sink) {
  if (body.size() < sizeof(wire::RequestHeader)) return false;
  const auto request = load<wire::RequestHeader>(body.data());
  const auto frame = MetadataFrame::parse(body.subspan(sizeof(request)), max_message_bytes());
  if (!frame) return false;
  const Callee::Admission admission = callee_.admit(key);
  if (admission != Callee::Admission::kNew)
    return on_unadmitted(admission, key, request, frame->payload);
  RequestAttachments attachments{.metadata = Metadata::from_bytes(frame->metadata),
                                 .opens_stream = frame->opens_stream};
  sink.on_request(*this, {key, request.deadline(arrived_at), request.method(), frame->payload,
                          nullptr, &attachments});
  return true;
}

OutboundMessage* Connection::find_outbound(wire::CallKey key, bool is_response) const {
  if (is_response) {
    return callee_.is_current(key) ? callee_.long_response_in(wire::slot_of(key)) : nullptr;
  }
  const Call* const call = caller_.find(key);
  return call != nullptr ? call->long_request.get() : nullptr;
}

InboundMessage* Connection::find_inbound(wire::CallKey key, bool is_response) const {
  if (!is_response) {
    return callee_.is_current(key) ? callee_.long_request_in(wire::slot_of(key)) : nullptr;
  }
  const Call* const call = caller_.find(key);
  return call != nullptr ? call->long_response.get() : nullptr;
}

StreamFlow* Connection::find_stream(wire::CallKey key, bool is_caller) const {
  if (!is_caller) return callee_.is_current(key) ? callee_.stream_in(wire::slot_of(key)) : nullptr;
  const Call* const call = caller_.find(key);
  return call != nullptr ? call->stream() : nullptr;
}

// Every frame is safe to receive twice, so the lost ones are copied into a new packet. Just before
// that is sent, `revise` updates their timeouts and drops those that have become obsolete.
void Connection::on_lost(Bytes payload) {
  copy_bytes(payload, link_.write(payload.size()));
  link_.revise_queued();
}

void Connection::on_chunk_lost(std::uint64_t tag) {
  const auto [index, slot, type] = std::bit_cast<OutboundMessage::Tag>(tag);
  OutboundMessage* const message = static_cast<FrameType>(type) == FrameType::kRequestFragment
                                       ? caller_.long_request_in(slot)
                                       : callee_.long_response_in(slot);
  if (message != nullptr) message->on_lost(index);
}

[[gnu::flatten, gnu::noinline]] ChunkRun Connection::next_chunks(std::byte* head) {
  return transfers_.outbound(link_, context_).next_chunks(head);
}

[[gnu::flatten, gnu::noinline]] void Connection::on_chunks_sent(std::uint32_t count) {
  transfers_.outbound(link_, context_).on_chunks_sent(count);
}

[[gnu::flatten]] std::size_t Connection::revise(std::span<std::byte> payload) {
  std::size_t kept = 0;
  wire::for_each_frame(payload, [&](FrameType type, wire::CallKey key, Bytes body) {
    std::byte* const writable_body = payload.data() + (body.data() - payload.data());
    if (!revise_frame(type, key, writable_body)) return true;
    const std::byte* const frame = writable_body - sizeof(wire::FrameHeader);
    const std::size_t size = sizeof(wire::FrameHeader) + body.size();
    if (frame != &payload[kept]) std::memmove(&payload[kept], frame, size);
    kept += size;
    return true;
  });
  return kept;
}

// Returns whether the frame is still worth sending.
bool Connection::revise_frame(FrameType type, wire::CallKey key, std::byte* body) {
  switch (type) {
    case FrameType::kRequest:
    case FrameType::kRequestWithMetadata:
      return caller_.revise_request(key, body);
    case FrameType::kAnnounce:
      return caller_.revise_announcement(key, body);
    case FrameType::kCancel:
      return caller_.find(key) != nullptr;
    case FrameType::kResponse:
    case FrameType::kResponseWithMetadata:
    case FrameType::kError:
      return callee_.is_current(key);
    case FrameType::kRequestGrant:
    case FrameType::kResponseGrant: {
      const InboundMessage* const message = find_inbound(key, type == FrameType::kResponseGrant);
      return message != nullptr && message->is_latest(load<wire::Grant>(body));
    }
    case FrameType::kRequestOffer:
    case FrameType::kResponseOffer:
      return find_outbound(key, type == FrameType::kResponseOffer) != nullptr;
    case FrameType::kCallerData:
    case FrameType::kCalleeData:
      return find_stream(key, type == FrameType::kCallerData) != nullptr;
    default:
      return true;
  }
}

}  // namespace rpc::detail
