// How a Connection receives long requests, and the frames of direct transfers.
#include <utility>

#include "lib/base/status.h"
#include "lib/call/connection.h"

namespace rpc::detail {

using Progress = InboundMessage::Progress;

// Called for a kAnnounce, which has no `fragment_index`, and for each fragment of a request that
// has not been admitted.
[[gnu::noinline]] bool Connection::on_announcement(wire::CallKey key,
                                                   wire::Announcement announcement, Time arrived_at,
                                                   RequestSink& sink,
                                                   std::optional<std::uint32_t> fragment_index) {
  const Callee::Admission admission = callee_.admit(key);
  if (admission == Callee::Admission::kDuplicate) return true;
  // One Return is enough. One for each fragment could overflow the send queue, and end the session.
  if (admission == Callee::Admission::kUnrecorded && fragment_index.value_or(0) != 0) return true;
  if (admission != Callee::Admission::kNew) return on_unadmitted(admission, key);
  const wire::RequestHeader header = announcement.request;
  const IncomingRequest request{key, header.deadline(arrived_at), header.method(), {}};
  // Refusing now saves receiving the rest.
  const RequestSink::Disposition disposition =
      sink.on_announcement(*this, request, announcement.shape);
  if (disposition == RequestSink::Disposition::kAnswered) return true;
  InboundMessage& message = callee_.expect_fragments(
      request, announcement.shape, disposition == RequestSink::Disposition::kToBePlaced);
  if (!fragment_index) message.on_announced();
  return true;
}

bool Connection::on_request_fragment(wire::CallKey key, const Fragment& fragment, Time arrived_at,
                                     RequestSink& sink) {
  const wire::MessageShape shape = fragment.shape();
  if (rarely(!callee_.is_current(key)) &&
      !on_announcement(key, {fragment.request, shape}, arrived_at, sink, fragment.index)) {
    return false;
  }
  InboundMessage* const message = find_inbound(key, false);
  if (message == nullptr) return true;
  if (message->shape() != shape) return false;
  const Progress progress = message->add(fragment);
  return usually(progress == Progress::kIncomplete) || on_request_progress(key, progress, sink);
}

[[gnu::noinline]] bool Connection::on_request_progress(wire::CallKey key, Progress progress,
                                                       RequestSink& sink) {
  InboundMessage& message = *find_inbound(key, false);
  IncomingRequest request = callee_.announced(key);
  if (progress == Progress::kNeedsPlace) place_request(key, message, sink);
  if (progress == Progress::kMalformed) {
    callee_.drop_unassembled(key);
    sink.refuse_body(
        *this, request,
        make_status(Cause::kOther, absl::StatusCode::kDataLoss, "the request is malformed"));
  }
  if (progress != Progress::kComplete) return progress != Progress::kMalformed;

  const bool opens_stream = message.shape().has(wire::kOpensStream);
  AssembledMessage whole = callee_.take_assembled(key);
  RequestAttachments attachments{std::move(whole.metadata), std::move(whole.body),
                                 whole.is_body_pooled, opens_stream};
  request.payload = whole.payload;
  request.buffer = &whole.buffer;
  request.attachments = &attachments;
  sink.on_request(*this, request);
  return true;
}

void Connection::place_request(wire::CallKey key, InboundMessage& message, RequestSink& sink) {
  RequestAttachments attachments{.metadata = Metadata::from_bytes(message.head().metadata)};
  IncomingRequest request = callee_.announced(key);
  request.payload = message.head().header;
  request.attachments = &attachments;
  const std::size_t size = message.shape().bulk_bytes;
  absl::StatusOr<Destination> destination = sink.place_body(*this, request, size);
  const absl::Status refusal = destination.status();
  if (refusal.ok() && message.place(*std::move(destination))) return;
  callee_.drop_unassembled(key);
  // A call with no deadline is never failed for load, so it waits at its caller for memory.
  if (refusal.ok() && request.deadline == kNever) {
    return callee_.return_call(key, "memory_limit_bytes");
  }
  sink.refuse_body(*this, request,
                   refusal.ok() ? pool_exhausted(size, context_.pool.limit_bytes()) : refusal);
}

bool Connection::on_progress(wire::CallKey key, bool is_response, Progress progress,
                             RequestSink& sink) {
  return is_response ? caller_.on_progress(key, progress)
                     : on_request_progress(key, progress, sink);
}

[[gnu::noinline]] bool Connection::on_direct_frame(wire::FrameType type, wire::CallKey key,
                                                   Bytes body, RequestSink& sink) {
  using wire::FrameType;
  if (body.size() < sizeof(wire::DirectHeader)) return false;
  const auto header = load<wire::DirectHeader>(body.data());
  const Bytes rest = body.subspan(sizeof(header));
  const bool is_response = type == FrameType::kResponsePull || type == FrameType::kResponseOffer;
  if (type == FrameType::kRequestOffer || type == FrameType::kResponseOffer) {
    InboundMessage* const message = find_inbound(key, is_response);
    return message == nullptr ||
           on_progress(key, is_response, message->on_offer(header, rest), sink);
  }
  if (rest.size() > kMaxDirectRequestBytes) return false;
  const OutboundMessage* const message = find_outbound(key, is_response);
  if (message != nullptr && message->direct() != nullptr) {
    message->direct()->on_pull(header.offset, rest);
  }
  return true;
}

void Connection::advance(DirectTransfer& transfer, RequestSink& sink) {
  if (transfer.is_sender) return static_cast<DirectSender&>(transfer).advance();
  // These are copied because a transfer is destroyed when it ends.
  const wire::CallKey key = transfer.key;
  const bool is_response = transfer.is_response;
  on_progress(key, is_response, find_inbound(key, is_response)->advance_direct(), sink);
}

}  // namespace rpc::detail
