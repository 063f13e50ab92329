// How a Connection takes fragments: through its FragmentCoalescer if it can, or else one by one.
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
    const auto fragment = Fragment::parse(body, link_.max_payload_bytes(), max_message_bytes());
    if (!fragment) return false;
    const bool is_first = fragment->header.index == 0;
    if (rarely(coalescer.is_linked()) && (is_first || coalescer.holds(key))) flush_coalescer(sink);
    Block* const block = is_first ? allocate_to_coalesce(type, key, *fragment) : nullptr;
    if (block == nullptr) return on_fragment(type, key, *fragment, arrived_at, sink);
    coalescer.start(type, key, *fragment, arrived_at, block);
  }
  return !coalescer.append(body.subspan(sizeof(wire::FragmentHeader))) ||
         on_coalesced(coalescer, sink);
}

// Returns null unless the message is new, its sender will send all of it without a grant, and there
// is no contest for memory or for the link, which only the general path can settle.
Block* Connection::allocate_to_coalesce(FrameType type, wire::CallKey key, const Fragment& first) {
  const wire::MessageShape shape = first.header.shape;
  const std::uint32_t unscheduled = wire::unscheduled_fragments(
      context_.config.limits.unscheduled_bytes, link_.max_payload_bytes());
  if (shape.head_bytes != 0 || shape.bulk_bytes > unscheduled * first.place.size ||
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
  const wire::RequestHeader request = message.header.request;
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
  Fragment fragment{.header = message.header, .place = {}, .bytes = {}};
  for (; fragment.header.index != message.fragments && is_live(); ++fragment.header.index) {
    fragment.place = message.place_of(fragment.header.index);
    fragment.bytes = message.buffer.bytes().subspan(fragment.place.offset, fragment.place.size);
    on_fragment(message.type, message.key, fragment, message.arrived_at, sink);
  }
}

bool Connection::on_fragment(FrameType type, wire::CallKey key, const Fragment& fragment,
                             Time arrived_at, RequestSink& sink) {
  return type == FrameType::kRequestFragment ? on_request_fragment(key, fragment, arrived_at, sink)
                                             : caller_.on_fragment(key, fragment);
}

}  // namespace rpc::detail
