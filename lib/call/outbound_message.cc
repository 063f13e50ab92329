#include "lib/call/outbound_message.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "lib/call/frame_writer.h"
#include "lib/memory/access.h"

namespace rpc::detail {

OutboundMessage::OutboundMessage(OutboundQueue& queue, wire::FrameType type, wire::CallKey key,
                                 MsgBuf payload, Bytes metadata, MethodId method, Time deadline)
    : queue_(queue),
      payload_(std::move(payload)),
      metadata_(copy_anywhere(&queue.context_.pool, metadata)),
      key_(key),
      deadline_(deadline),
      method_(method),
      type_(type),
      count_(wire::fragment_count(size(), queue.link_.max_payload_bytes())),
      grant_{.fragments = queue.unscheduled_fragments_} {
  const Time now = queue_.context_.clock.now();
  // Fragments that are sent unasked, and then refused, would fill an overloaded link.
  if (deadline != kNever && queue_.peer_.own_requests.is_overloaded(deadline - now, now)) {
    grant_.fragments = 0;
    write_frame(queue_.link_, wire::FrameType::kAnnounce, key, {},
                wire::Announcement{wire::RequestHeader::with_deadline(method, deadline, now),
                                   size().payload_bytes, size().metadata_bytes});
  }
  queue_.place(*this);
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
  queue_.place(*this);
}

void OutboundMessage::on_lost(std::uint32_t index) {
  // A new round will reach such a fragment by itself.
  if (index >= next_) return;
  lost_.push_back(index);
  queue_.place(*this);
}

Chunk OutboundMessage::next_chunk(std::byte* head) {
  const bool is_resend = !lost_.empty();
  const std::uint32_t index = is_resend ? lost_.back() : next_++;
  if (is_resend) lost_.pop_back();
  RPC_ASSERT(index < count_ && index < grant_.fragments);

  const wire::FragmentPlace place = wire::place_of(index, size(), queue_.link_.max_payload_bytes());
  const MsgBuf& part = rarely(place.is_metadata) ? metadata_ : payload_;
  const Bytes body = part.bytes().subspan(place.offset, place.size);
  if (index == first_unsent_) {
    ++first_unsent_;
    if (type_ == wire::FrameType::kResponseFragment) {
      queue_.context_.outbound_responses.on_moved(body.size());
    }
  }
  const wire::FragmentHeader fragment{.message_bytes = size().payload_bytes,
                                      .index = index,
                                      .request = wire::RequestHeader::with_deadline(
                                          method_, deadline_, queue_.context_.clock.now()),
                                      .metadata_bytes = size().metadata_bytes};
  const wire::FrameHeader frame{.type = type_,
                                .size = static_cast<std::uint16_t>(sizeof(fragment) + body.size()),
                                .key = key_};
  store(store(head, frame), fragment);

  // The key of another endpoint's buffer belongs to another device.
  Block* const block = Access::block_of(part);
  const bool is_own = block->pool == nullptr || block->pool == &queue_.context_.pool;
  const Tag tag{index, wire::slot_of(key_), static_cast<std::uint16_t>(type_)};
  return {.head_bytes = sizeof(frame) + sizeof(fragment),
          .body = body,
          .hold = Access::hold(block),
          .zero_copy = is_own && !is_resend,
          .tag = std::bit_cast<std::uint64_t>(tag)};
}

OutboundQueue::OutboundQueue(Link& link, CallContext& context)
    : link_(link),
      context_(context),
      peer_(context.peer_transfers.join(link.peer())),
      unscheduled_fragments_(wire::unscheduled_fragments(
          std::bit_cast<wire::CallLimits>(link.peer_parameters()).unscheduled_bytes,
          link.max_payload_bytes())) {}

Chunk OutboundQueue::next_chunk(std::byte* head) {
  RPC_ASSERT(!granted_.empty() || !unscheduled_.empty());
  is_granted_turn_ = unscheduled_.empty() || (!granted_.empty() && !is_granted_turn_);
  OutboundMessage& message = (is_granted_turn_ ? granted_ : unscheduled_).front();
  Chunk chunk = message.next_chunk(head);
  place(message);
  return chunk;
}

void OutboundQueue::place(OutboundMessage& message) {
  Messages* list = nullptr;
  if (message.next_ < std::min(message.count_, message.grant_.fragments)) {
    list = message.next_ < unscheduled_fragments_ ? &unscheduled_ : &granted_;
  } else if (!message.lost_.empty()) {
    list = &unscheduled_;
  } else if (message.next_ < message.count_) {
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
