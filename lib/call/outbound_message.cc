#include "lib/call/outbound_message.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "lib/call/frame_writer.h"
#include "lib/call/message_head.h"

namespace rpc::detail {

OutboundMessage::OutboundMessage(OutboundQueue& queue, wire::FrameType type, wire::CallKey key,
                                 MsgBuf payload, const OutboundParts& parts, MethodId method,
                                 Time deadline)
    : queue_(queue), key_(key), deadline_(deadline), method_(method), type_(type) {
  const KeySources keys = queue_.context_.key_sources(queue_.link_);
  MessageHead head{.header = {}, .metadata = parts.metadata};
  wire::MessageShape shape;
  if (parts.body != nullptr && !parts.body->empty()) {
    shape.flags = wire::kHasBody;
    head.header = payload.bytes();
    bulk_.assign(*parts.body, keys);
  } else {
    bulk_.assign(std::move(payload), keys);
  }
  if (parts.opens_stream) shape.flags |= wire::kOpensStream;
  if (queue_.context_.direct != nullptr && offer_direct(shape.has(wire::kHasBody)))
    shape.flags |= wire::kOffersDirect;
  if (shape.flags != 0 || !head.metadata.empty()) {
    head_.resize(head.size());
    head.write(head_.data());
  }
  shape.bulk_bytes = static_cast<std::uint32_t>(bulk_.size());
  shape.head_bytes = static_cast<std::uint16_t>(head_.size());
  const std::uint32_t payload_bytes = queue_.link_.max_payload_bytes();
  const wire::CallLimits receiver = peer_limits(queue_.link_);
  if (wire::FragmentLayout::gains_from_skew(bulk_.size(), payload_bytes, receiver))
    shape.flags |= wire::kIsSkewed;
  layout_ = {shape, payload_bytes, receiver};
  grant_.fragments = layout_.first_grant(queue_.unscheduled_fragments_);

  const Time now = queue_.context_.clock.now();
  // On an overloaded link, unscheduled fragments that the callee then refuses only add to the load.
  if (deadline != kNever && queue_.peer_.own_requests.is_overloaded(deadline - now, now)) {
    grant_.fragments = 0;
    write_frame(
        queue_.link_, wire::FrameType::kAnnounce, key, {},
        wire::Announcement{wire::RequestHeader::with_deadline(method, deadline, now), shape});
  }
  queue_.place(*this);
}

// Returns whether it did. A direct transfer is not paced, so it would escape a rate limit.
[[gnu::noinline]] bool OutboundMessage::offer_direct(bool is_body) {
  Link& link = queue_.link_;
  if (bulk_.size() == 0 || link.has_rate_limit() ||
      !queue_.context_.direct->suits(link.route(), bulk_.pieces(), bulk_.size(), is_body)) {
    return false;
  }
  direct_ = std::make_unique<DirectSender>(link, queue_.context_, key_,
                                           type_ == wire::FrameType::kResponseFragment, bulk_);
  return true;
}

OutboundMessage::~OutboundMessage() { queue_.move(*this, nullptr); }

void OutboundMessage::on_grant(const wire::Grant& grant) {
  if (grant.round < grant_.round) return;
  if (grant.round > grant_.round) {
    next_ = 0;
    grant_ = grant;
    lost_.clear();
  }
  grant_.fragments = std::max({grant_.fragments, grant.fragments, 1U});
  // A grant for any of the bulk means that the receiver has abandoned the direct transfer.
  if (rarely(direct_ != nullptr) && grant_.fragments > layout_.head_count()) direct_.reset();
  queue_.place(*this);
}

void OutboundMessage::on_lost(std::uint32_t index) {
  // A new round has rewound `next_`, so this fragment will be sent again anyway.
  if (index >= next_) return;
  lost_.push_back(index);
  queue_.place(*this);
}

ChunkRun OutboundMessage::next_chunks(std::byte* head) const {
  static_assert(ChunkRun::kHeadBytes == sizeof(wire::FrameHeader) + sizeof(wire::FragmentHeader));
  static_assert(ChunkRun::kNumberOffset ==
                sizeof(wire::FrameHeader) + offsetof(wire::FragmentHeader, index));
  const bool is_resend = !lost_.empty();
  const std::uint32_t index = is_resend ? lost_.back() : next_;
  RPC_ASSERT(index < layout_.count() && index < grant_.fragments);

  const wire::FragmentPlace place = layout_.place_of(index);
  // The headers are stored in pieces, since a copy of a struct would go through the stack.
  std::byte* end = store_frame_header(head, type_, sizeof(wire::FragmentHeader) + place.size, key_);
  end = store(store(end, layout_.shape()), index);
  end = store(end,
              wire::RequestHeader::with_deadline(method_, deadline_, queue_.context_.clock.now()));

  const Tag tag{index, wire::slot_of(key_), static_cast<std::uint16_t>(type_)};
  ChunkRun run{.body = {}, .hold = {}, .tag = std::bit_cast<std::uint64_t>(tag)};
  if (rarely(place.is_head)) {
    run.head_bytes = copy_bytes(Bytes(head_).subspan(place.offset, place.size), end) - head;
    return run;
  }
  // A packet can reference only one piece without copying, so all but the last piece are copied.
  MemoryPiece piece = bulk_.rest_of_piece(place.offset);
  std::size_t size = place.size;
  while (rarely(piece.bytes.size() < size)) {
    end = copy_bytes(piece.bytes, end);
    size -= piece.bytes.size();
    piece = bulk_.rest_of_piece(place.offset + place.size - size);
  }
  run.head_bytes = end - head;
  run.body = piece.bytes.first(size);
  run.hold = bulk_.hold(piece);
  run.zero_copy = !is_resend;
  if (usually(!is_resend) && usually(size == place.size) &&
      usually(!layout_.is_skewed_after(index))) {
    const std::uint32_t unscheduled = queue_.unscheduled_fragments_;
    const std::uint32_t limit =
        index < unscheduled ? std::min(unscheduled, grant_.fragments) : grant_.fragments;
    run.readable_bytes = piece.bytes.size();
    const bool is_last_piece = place.offset + run.readable_bytes == bulk_.size();
    run.count = std::min<std::size_t>(
        limit - index, is_last_piece ? layout_.count() - index : run.readable_bytes / place.size);
  }
  return run;
}

void OutboundMessage::on_chunks_sent(std::uint32_t count) {
  if (!lost_.empty()) return lost_.pop_back();
  next_ += count;
  if (next_ <= first_unsent_) return;
  if (type_ == wire::FrameType::kResponseFragment) {
    const std::size_t message_bytes = head_.size() + bulk_.size();
    queue_.context_.outbound_responses.on_moved((next_ - first_unsent_) * message_bytes /
                                                layout_.count());
  }
  first_unsent_ = next_;
}

OutboundQueue::OutboundQueue(Link& link, CallContext& context)
    : link_(link),
      context_(context),
      peer_(context.peer_transfers.join(link.peer())),
      unscheduled_fragments_(wire::unscheduled_fragments(peer_limits(link).unscheduled_bytes,
                                                         link.max_payload_bytes())) {}

ChunkRun OutboundQueue::next_chunks(std::byte* head) {
  RPC_ASSERT(!granted_.empty() || !unscheduled_.empty());
  is_granted_turn_ = unscheduled_.empty() || (!granted_.empty() && !is_granted_turn_);
  return current_message().next_chunks(head);
}

void OutboundQueue::on_chunks_sent(std::uint32_t count) {
  OutboundMessage& message = current_message();
  message.on_chunks_sent(count);
  place(message);
}

void OutboundQueue::place(OutboundMessage& message) {
  Messages* list = nullptr;
  if (message.next_ < std::min(message.layout_.count(), message.grant_.fragments)) {
    list = message.next_ < unscheduled_fragments_ ? &unscheduled_ : &granted_;
  } else if (!message.lost_.empty()) {
    list = &unscheduled_;
  } else if (message.next_ < message.layout_.count()) {
    list = &blocked_;
  }
  if (list != message.list_) move(message, list);
}

void OutboundQueue::move(OutboundMessage& message, Messages* list) {
  message.unlink();
  message.list_ = list;
  if (list != nullptr) list->push_back(message);
  if (!granted_.empty() || !unscheduled_.empty()) return link_.set_chunks(Link::Chunks::kReady);
  link_.set_chunks(blocked_.empty() ? Link::Chunks::kNone : Link::Chunks::kBlocked);
}

}  // namespace rpc::detail
