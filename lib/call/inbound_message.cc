#include "lib/call/inbound_message.h"

#include <algorithm>
#include <cstring>

#include "lib/call/frame_writer.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

// A message is charged only for the larger of its head and bulk, since the whole budget may be as
// small as `max_message_bytes`.
std::size_t cost_of(wire::MessageShape shape, const Destination& destination,
                    std::size_t max_message_bytes) {
  if (!destination.empty() && destination.size() >= shape.bulk_bytes) return 0;
  return std::max<std::size_t>(shape.bulk_bytes,
                               std::min<std::size_t>(shape.head_bytes, max_message_bytes));
}

// A large destination is seldom in the cache, and one fragment is too short for the CPU's own
// prefetcher to get ahead of the copy.
void prefetch_beyond(const PieceList& target, std::size_t offset, std::size_t fragment_bytes) {
  constexpr std::size_t kFragmentsAhead = 4;
  target.prefetch_to_write(offset + kFragmentsAhead * fragment_bytes, fragment_bytes);
}

}  // namespace

InboundMessage::InboundMessage(InboundQueue& queue, wire::CallKey key, bool is_response,
                               wire::MessageShape shape, BulkTarget target,
                               std::size_t max_message_bytes)
    : Claim(queue.link_.peer(), cost_of(shape, target.destination, max_message_bytes), is_response),
      queue_(queue),
      key_(key),
      layout_(shape, queue.link_.max_payload_bytes(), queue.context_.config.limits),
      max_message_bytes_(static_cast<std::uint32_t>(max_message_bytes)),
      is_placed_by_application_(target.awaits_place),
      was_offered_destination_(target.awaits_place || !target.destination.empty()),
      awaits_place_(target.awaits_place),
      wants_direct_(shape.has(wire::kOffersDirect)) {
  grant_.fragments = layout_.first_grant(wire::unscheduled_fragments(
      queue.context_.config.limits.unscheduled_bytes, queue.link_.max_payload_bytes()));
  if (target.destination.size() >= shape.bulk_bytes) destination_ = std::move(target.destination);
}

InboundMessage::~InboundMessage() {
  if (is_admitted()) queue_.remove(*this);
  queue_.context_.budget.leave(*this);
}

void InboundMessage::on_announced() {
  grant_.fragments = 0;
  queue_.context_.budget.enter(*this);
}

InboundMessage::Progress InboundMessage::add(const Fragment& fragment) {
  queue_.awaits_first_fragment_ = false;
  if (rarely(!is_admitted())) {
    if (!is_queued()) queue_.context_.budget.enter(*this);
    has_discarded_ = !is_admitted();
    if (has_discarded_) return Progress::kIncomplete;
    // Admission has just set the flag again, but this fragment is the one that it waits for.
    queue_.awaits_first_fragment_ = false;
  }
  if (rarely(!takes_bulk()) && !fragment.place.is_head) {
    has_discarded_ = true;
    return Progress::kIncomplete;
  }
  if (has_arrived(fragment.index)) return Progress::kIncomplete;
  mark_arrived(fragment.index, 1);
  if (rarely(fragment.place.is_head)) return on_head_fragment(fragment);
  const std::byte* next = fragment.bytes.data();
  target_.for_each_part(
      fragment.place.offset, fragment.place.size, [&next](const MemoryPiece& part) {
        std::memcpy(part.bytes.data(), std::exchange(next, next + part.bytes.size()),
                    part.bytes.size());
      });
  prefetch_beyond(target_, fragment.place.offset, fragment.place.size);
  on_stored(1, fragment.bytes.size());
  return received_ == layout_.count() ? Progress::kComplete : Progress::kIncomplete;
}

std::size_t InboundMessage::add_run(std::span<const RxPacket> packets) {
  const std::uint32_t first = end_;
  const auto [is_head, offset, size] = layout_.place_of(first);
  if (!is_admitted() || !takes_bulk() || is_head || size == 0 || layout_.is_skewed_after(first))
    return 0;
  const std::span<std::byte> memory = target_.rest_of_piece(offset).bytes;
  const std::size_t most =
      std::min<std::size_t>({packets.size(), layout_.count() - first - 1, memory.size() / size});
  const wire::FrameHeader frame{
      .type =
          is_response() ? wire::FrameType::kResponseFragment : wire::FrameType::kRequestFragment,
      .size = static_cast<std::uint16_t>(sizeof(wire::FragmentHeader) + size),
      .key = key_};
  const auto holds_fragment = [&, shape = shape()](Bytes payload, std::uint32_t index) {
    return payload.size() == sizeof(frame) + frame.size &&
           std::memcmp(payload.data(), &frame, sizeof(frame)) == 0 &&
           is_fragment_of(payload.subspan(sizeof(frame)), shape, index);
  };
  // All the headers are checked first, since the copies push them out of the cache.
  std::uint32_t count = 0;
  while (count != most &&
         holds_fragment(packets[count].data.subspan(sizeof(wire::PacketHeader)), first + count)) {
    ++count;
  }
  if (count == 0) return 0;
  for (std::size_t index = 0; index != count; ++index) {
    std::memcpy(&memory[index * size], packets[index].data.last(size).data(), size);
    prefetch_beyond(target_, offset + index * size, size);
  }
  queue_.awaits_first_fragment_ = false;
  mark_arrived(first, count);
  on_stored(count, count * size);
  return count;
}

void InboundMessage::mark_arrived(std::uint32_t first, std::uint32_t count) {
  for (std::uint32_t index = first; index != first + count;) {
    const std::uint32_t bits = std::min(64 - index % 64, first + count - index);
    arrived_[index / 64] |= ~std::uint64_t{0} >> (64 - bits) << (index % 64);
    index += bits;
  }
  received_ += count;
  end_ = std::max(end_, first + count);
}

void InboundMessage::on_stored(std::uint32_t fragments, std::size_t bytes) {
  if (!is_response()) queue_.context_.inbound_requests.on_moved(bytes);
  queue_.on_stored(fragments, bytes);
}

[[gnu::noinline]] InboundMessage::Progress InboundMessage::on_head_fragment(
    const Fragment& fragment) {
  copy_bytes(fragment.bytes, &head_bytes_[fragment.place.offset]);
  --head_left_;
  on_stored(1, fragment.bytes.size());
  if (head_left_ != 0) {
    if (!takes_bulk()) queue_.grant_more();
    return Progress::kIncomplete;
  }
  const auto head = MessageHead::parse(head_bytes_, shape(), max_message_bytes_);
  if (!head) return Progress::kMalformed;
  head_ = *head;
  if (awaits_place_) return Progress::kNeedsPlace;
  if (wants_direct_) start_bulk();
  return received_ == layout_.count() ? Progress::kComplete : Progress::kIncomplete;
}

bool InboundMessage::place(Destination destination) {
  destination_ = std::move(destination);
  if (!choose_memory()) return false;
  awaits_place_ = false;
  start_bulk();
  return true;
}

void InboundMessage::start_bulk() {
  if (wants_direct_) {
    const bool may_borrow = shape().has(wire::kHasBody) && !was_offered_destination_;
    direct_ = DirectReceiver::start(queue_.link_, queue_.context_, key_, is_response(), target_,
                                    may_borrow);
    if (direct_ != nullptr) {
      // Only pooled memory may be written, since it can be set aside if the sender stalls.
      if (!buffer_.empty()) direct_->allow_writes();
      return;
    }
    give_up_direct();
  }
  start_new_round();
  queue_.grant_more();
}

InboundMessage::Progress InboundMessage::on_offer(wire::DirectHeader header, Bytes offer) {
  if (direct_ == nullptr) return Progress::kIncomplete;
  return on_direct_state(direct_->on_offer(header, offer));
}

InboundMessage::Progress InboundMessage::on_direct_state(DirectState state) {
  queue_.count_progress(direct_->take_new_bytes());
  if (state == DirectState::kDone) return Progress::kComplete;
  if (state == DirectState::kFailed) {
    give_up_direct();
    start_bulk();
    // Restart the stall timer, since the sender is not to blame for the time of the failed read.
    queue_.progress_at_ = queue_.context_.clock.now();
  }
  return Progress::kIncomplete;
}

void InboundMessage::give_up_direct() {
  direct_.reset();
  if (std::exchange(wants_direct_, false)) ++queue_.context_.counters.direct_fallbacks;
}

AssembledMessage InboundMessage::take() {
  std::optional<Body> borrowed;
  if (direct_ != nullptr) {
    Counters& counters = queue_.context_.counters;
    ++counters.direct_transfers;
    counters.direct_bytes += shape().bulk_bytes;
    borrowed = direct_->take_borrowed();
    if (borrowed) ++counters.bodies_borrowed;
    direct_.reset();
  }
  // The buffer may go to another thread, so it must have no other reference.
  target_.clear();
  AssembledMessage message{.payload = buffer_.bytes(),
                           .buffer = {},
                           .metadata = Metadata::from_bytes(head_.metadata),
                           .body = {}};
  if (!shape().has(wire::kHasBody)) {
    if (!destination_.empty()) message.payload = destination_.pieces()[0].first(shape().bulk_bytes);
    message.buffer = std::move(buffer_);
    return message;
  }
  message.buffer = copy_anywhere(&queue_.context_.pool, head_.header);
  message.payload = message.buffer.bytes();
  message.is_body_pooled = !borrowed && destination_.empty();
  message.body = borrowed               ? *std::move(borrowed)
                 : destination_.empty() ? Body(std::move(buffer_))
                                        : destination_.slice(0, shape().bulk_bytes);
  return message;
}

// A sender starts again from its first fragment when it sees a new round.
void InboundMessage::start_new_round() {
  if (std::exchange(has_discarded_, false)) grant_ = {.fragments = 0, .round = grant_.round + 1};
}

void InboundMessage::grant(std::uint32_t fragments) {
  if (fragments <= grant_.fragments || queue_.link_.state() != Link::State::kOpen) return;
  grant_.fragments = fragments;
  write_frame(queue_.link_,
              is_response() ? wire::FrameType::kResponseGrant : wire::FrameType::kRequestGrant,
              key_, {}, grant_);
}

bool InboundMessage::is_within_memory_share() {
  if (is_response() || queue_.context_.memory.has_room(peer(), held_bytes())) return true;
  note_held_back();
  return false;
}

[[gnu::noinline]] void InboundMessage::note_held_back() {
  if (is_response() || std::exchange(was_held_back_, true)) return;
  queue_.context_.held_back.add(queue_.link_, "memory_limit_bytes");
}

bool InboundMessage::take_memory() {
  if (awaits_place_ || choose_memory()) return true;
  note_held_back();
  return false;
}

bool InboundMessage::choose_memory() {
  if (shape().bulk_bytes == 0) return true;
  CallContext& context = queue_.context_;
  const KeySources keys = context.key_sources(queue_.link_);
  if (!destination_.empty()) {
    target_.assign(destination_.slice(0, shape().bulk_bytes), keys);
    return true;
  }
  Block* const block = context.pool.allocate(
      shape().bulk_bytes, is_response() ? Purpose::kResponse : Purpose::kRequest);
  if (block == nullptr) return false;
  buffer_ = Access::adopt(block, shape().bulk_bytes);
  target_.assign(Access::share(buffer_), keys);
  return true;
}

void InboundMessage::on_admitted() {
  head_bytes_.resize(shape().head_bytes);
  head_left_ = layout_.head_count();
  arrived_.assign((layout_.count() + 63) / 64, 0);
  start_new_round();
  queue_.add(*this);
}

void InboundMessage::on_evicted() {
  give_up_direct();
  // Only a new fragment requeues the message, and the sender may have used up its grant.
  grant(std::min(grant_.fragments + 1, layout_.count()));
  queue_.remove(*this);
  target_.clear();
  buffer_ = {};
  destination_ = {};
  awaits_place_ = is_placed_by_application_;
  std::exchange(head_bytes_, {});
  arrived_.clear();
  received_ = end_ = 0;
  has_discarded_ = true;
  evictions_ = std::min<std::uint8_t>(evictions_ + 1, kMaxBackoffExponent);
}

// A direct read in progress stalls only while its transport is waiting for the sender.
Time InboundMessage::stalls_at() const {
  const Time progress_at = direct_ != nullptr && direct_->is_reading()
                               ? std::min(direct_->stalled_since(), queue_.context_.clock.now())
                               : queue_.progress_at_;
  return progress_at + queue_.context_.config.stall_eviction * (1 << evictions_);
}

void InboundQueue::add(InboundMessage& message) {
  context_.memory.acquire(message.peer(), message.held_bytes());
  if (by_age_.empty()) {
    context_.budget.add_session(message.peer());
    // The stall timer restarts only if a fragment has arrived since the last admission. So a peer
    // that announces many messages and sends none is waited for only once. Resetting the byte count
    // keeps an earlier small message from counting as progress for a large one.
    if (!std::exchange(awaits_first_fragment_, true)) {
      progress_at_ = context_.clock.now();
      stored_bytes_ = 0;
    }
  }
  by_age_.push_back(message);
  by_length_.insert_sorted(message, [](const InboundMessage& first, const InboundMessage& second) {
    return first.fragments_left() < second.fragments_left();
  });
  grant_more();
}

void InboundQueue::remove(InboundMessage& message) {
  context_.memory.release(message.peer(), message.held_bytes());
  message.ListNode<ByAgeTag>::unlink();
  message.ListNode<ByLengthTag>::unlink();
  if (by_age_.empty()) return context_.budget.remove_session(message.peer());
  grant_more();
}

void InboundQueue::count_progress(std::size_t bytes) {
  stored_bytes_ += bytes;
  if (stored_bytes_ >= kProgressBytes) {
    progress_at_ = context_.clock.now();
    stored_bytes_ = 0;
  }
}

void InboundQueue::on_stored(std::uint32_t fragments, std::size_t bytes) {
  count_progress(bytes);
  if (fragments >= fragments_until_grant_) return grant_more();
  fragments_until_grant_ -= fragments;
}

[[gnu::noinline]] void InboundQueue::grant_more() {
  std::uint32_t window =
      context_.budget.session_window_fragments(link_.peer(), link_.datagram_bytes());
  fragments_until_grant_ = (window + 3) / 4;
  const auto grant_up_to = [&window](InboundMessage& message, std::uint32_t most) {
    const std::uint32_t more = std::min(most, message.fragments_to_grant());
    if (more != 0) message.grant(message.received_ + more);
    window -= more;
    return window != 0;
  };
  if (&by_age_.front() != &by_length_.front()) grant_up_to(by_age_.front(), (window + 7) / 8);
  by_length_.visit_while([&](InboundMessage& message) { return grant_up_to(message, window); });
}

}  // namespace rpc::detail
