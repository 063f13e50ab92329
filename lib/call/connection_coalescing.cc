// How a Connection takes fragments: through its FragmentCoalescer, in runs, or else one by one.
#include <utility>

#include "lib/call/connection.h"

namespace rpc::detail {

using wire::FrameType;

[[gnu::flatten, gnu::noinline]] bool Connection::on_fragment_frame(FrameType type,
                                                                   wire::CallKey key, Bytes body,
                                                                   Time arrived_at,
                                                                   RequestSink& sink) {
  FragmentCoalescer& coalescer = transfers_.coalescer(link_, context_);
  if (!coalescer.is_next(type, key, body)) {
    const std::optional<Fragment> fragment =
        transfers_.parser(link_, context_)
            .parse(body, link_.max_payload_bytes(), context_.config.limits, max_message_bytes());
    if (rarely(!fragment)) return false;
    const bool is_first = fragment->index == 0;
    if (rarely(coalescer.is_linked()) && (is_first || coalescer.holds(key))) flush_coalescer(sink);
    Block* const block = is_first ? allocate_to_coalesce(type, key, *fragment) : nullptr;
    if (block == nullptr) return on_fragment(type, key, *fragment, arrived_at, sink);
    coalescer.start(type, key, *fragment, arrived_at, block);
  }
  return !coalescer.append(body.subspan(sizeof(wire::FragmentHeader))) ||
         on_coalesced(coalescer, sink);
}

[[gnu::flatten, gnu::noinline]] std::size_t Connection::receive_fragment_run(
    std::span<const RxPacket> packets) {
  const Bytes frames = packets.front().data.subspan(sizeof(wire::PacketHeader));
  if (frames.size() < sizeof(wire::FrameHeader)) return 0;
  const auto frame = load<wire::FrameHeader>(frames.data());
  InboundMessage* const message =
      find_inbound(frame.key, frame.type == FrameType::kResponseFragment);
  return message != nullptr ? message->add_run(packets) : 0;
}

// Returns null unless the message is new, its sender will send all of it without a grant, and there
// is no contest for memory or for the link, which only the general path can settle.
Block* Connection::allocate_to_coalesce(FrameType type, wire::CallKey key, const Fragment& first) {
  const wire::MessageShape shape = first.shape();
  const std::uint32_t unscheduled = wire::unscheduled_fragments(
      context_.config.limits.unscheduled_bytes, link_.max_payload_bytes());
  if (shape.head_bytes != 0 || first.layout.count() > unscheduled ||
      context_.coalescers.bytes + shape.bulk_bytes > ActiveCoalescers::kMaxBytes ||
      context_.budget.has_waiting() || !context_.memory.has_room_for_all()) {
    return nullptr;
  }
  if (type == FrameType::kResponseFragment) {
    if (!caller_.begin_pooled_response(key)) return nullptr;
    return context_.pool.allocate(shape.bulk_bytes, Purpose::kResponse);
  }
  if (callee_.is_current(key) || context_.inbound_requests.may_shed(context_.clock.now()))
    return nullptr;
  return context_.pool.allocate(shape.bulk_bytes, Purpose::kRequest);
}

[[gnu::flatten, gnu::noinline]] bool Connection::on_coalesced(FragmentCoalescer& coalescer,
                                                              RequestSink& sink) {
  FragmentCoalescer::Message message = coalescer.take();
  if (message.type == FrameType::kResponseFragment) {
    const Bytes payload = message.buffer.bytes();
    caller_.on_long_response(message.key, {payload, std::move(message.buffer)});
    return true;
  }
  const Callee::Admission admission = callee_.admit(message.key);
  if (rarely(admission != Callee::Admission::kNew)) return on_unadmitted(admission, message.key);
  context_.inbound_requests.on_moved(message.buffer.size());
  const wire::RequestHeader request = message.request;
  sink.on_request(*this, {.key = message.key,
                          .deadline = request.deadline(message.arrived_at),
                          .method = request.method(),
                          .payload = message.buffer.bytes(),
                          .buffer = &message.buffer});
  return true;
}

// The fragments' packets have been acknowledged, so it is too late to report one as malformed.
[[gnu::noinline]] void Connection::flush_coalescer(RequestSink& sink) {
  const FragmentCoalescer::Message message = transfers_.coalescer(link_, context_).take();
  for (std::uint32_t index = 0; index != message.fragments && is_live(); ++index) {
    const wire::FragmentPlace place = message.layout.place_of(index);
    const Bytes bytes = message.buffer.bytes().subspan(place.offset, place.size);
    on_fragment(message.type, message.key, {message.layout, index, message.request, place, bytes},
                message.arrived_at, sink);
  }
}

bool Connection::on_fragment(FrameType type, wire::CallKey key, const Fragment& fragment,
                             Time arrived_at, RequestSink& sink) {
  return type == FrameType::kRequestFragment ? on_request_fragment(key, fragment, arrived_at, sink)
                                             : caller_.on_fragment(key, fragment);
}

}  // namespace rpc::detail
