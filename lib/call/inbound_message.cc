#include "lib/call/inbound_message.h"

#include <algorithm>
#include <cstring>

#include "lib/call/frame_writer.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

bool fits(wire::MessageSize size, std::span<std::byte> destination) {
  return !destination.empty() && destination.size() >= size.payload_bytes;
}

}  // namespace

std::optional<Fragment> Fragment::parse(Bytes body, std::uint32_t payload_bytes,
                                        std::uint32_t max_message_bytes) {
  if (body.size() <= sizeof(wire::FragmentHeader)) return std::nullopt;
  const auto header = load<wire::FragmentHeader>(body.data());
  const Fragment fragment{header, wire::place_of(header.index, header.size(), payload_bytes),
                          body.subspan(sizeof(header))};
  if (!wire::is_within(header.size(), max_message_bytes) ||
      fragment.bytes.size() != fragment.place.size) {
    return std::nullopt;
  }
  return fragment;
}

// It claims only the larger of its two parts, since the budget may be no more than one message.
InboundMessage::InboundMessage(InboundQueue& queue, wire::CallKey key, bool is_response,
                               wire::MessageSize size, std::span<std::byte> destination)
    : Claim(queue.link_.peer(),
            fits(size, destination) ? 0 : std::max(size.payload_bytes, size.metadata_bytes),
            is_response),
      queue_(queue),
      key_(key),
      size_(size),
      count_(wire::fragment_count(size, queue.link_.max_payload_bytes())),
      grant_{.fragments = wire::unscheduled_fragments(
                 queue.context_.config.limits.unscheduled_bytes, queue.link_.max_payload_bytes())},
      data_(fits(size, destination) ? destination.data() : nullptr) {}

InboundMessage::~InboundMessage() {
  if (is_admitted()) queue_.remove(*this);
  queue_.context_.budget.leave(*this);
}

void InboundMessage::on_announced() {
  grant_.fragments = 0;
  queue_.context_.budget.enter(*this);
}

bool InboundMessage::add(const Fragment& fragment) {
  queue_.awaits_first_fragment_ = false;
  if (rarely(!is_admitted())) {
    if (!is_queued()) queue_.context_.budget.enter(*this);
    has_discarded_ = !is_admitted();
    if (has_discarded_) return false;
    // The admission is already answered, by this fragment.
    queue_.awaits_first_fragment_ = false;
  }
  const std::uint32_t index = fragment.header.index;
  std::uint64_t& word = arrived_[index / 64];
  const std::uint64_t bit = std::uint64_t{1} << (index % 64);
  if ((word & bit) != 0) return false;
  word |= bit;
  std::byte* const part = rarely(fragment.place.is_metadata) ? metadata_.data() : data_;
  std::memcpy(part + fragment.place.offset, fragment.bytes.data(), fragment.bytes.size());
  ++received_;
  if (!is_response()) queue_.context_.inbound_requests.on_moved(fragment.bytes.size());
  queue_.on_stored(fragment.bytes.size());
  return received_ == count_;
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
  if (data_ != nullptr || size_.payload_bytes == 0) return true;
  BufferPool& pool = queue_.context_.pool;
  Block* block =
      pool.allocate(size_.payload_bytes, is_response() ? Purpose::kResponse : Purpose::kRequest);
  if (block == nullptr) {
    note_held_back();
    return false;
  }
  buffer_ = Access::adopt(block, size_.payload_bytes);
  data_ = block->data;
  return true;
}

void InboundMessage::on_admitted() {
  metadata_.resize(size_.metadata_bytes);
  arrived_.assign((count_ + 63) / 64, 0);
  if (std::exchange(has_discarded_, false)) grant_ = {.fragments = 0, .round = grant_.round + 1};
  queue_.add(*this);
}

void InboundMessage::on_evicted() {
  // Only a fragment brings it back, and the sender may have sent all that it was allowed.
  grant(std::min(grant_.fragments + 1, count_));
  queue_.remove(*this);
  buffer_ = {};
  data_ = nullptr;
  std::exchange(metadata_, {});
  arrived_.clear();
  received_ = 0;
  has_discarded_ = true;
  evictions_ = std::min<std::uint8_t>(evictions_ + 1, kMaxPatienceDoublings);
}

Time InboundMessage::stalls_at() const {
  return queue_.progress_at_ + queue_.context_.config.stall_eviction * (1 << evictions_);
}

void InboundQueue::add(InboundMessage& message) {
  context_.memory.acquire(message.peer(), message.held_bytes());
  if (by_age_.empty()) {
    context_.budget.add_session(message.peer());
    // Time runs from the first admission that the peer has not answered, so one that announces many
    // messages and sends none is waited for only once. Nor does a small message excuse a large one.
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

void InboundQueue::on_stored(std::size_t bytes) {
  stored_bytes_ += bytes;
  if (stored_bytes_ >= kProgressBytes) {
    progress_at_ = context_.clock.now();
    stored_bytes_ = 0;
  }
  if (--fragments_until_grant_ == 0) grant_more();
}

[[gnu::noinline]] void InboundQueue::grant_more() {
  std::uint32_t window = context_.budget.session_window_fragments(
      link_.peer(), wire::fragment_bytes(link_.max_payload_bytes()));
  fragments_until_grant_ = (window + 3) / 4;
  const auto grant_up_to = [&window](InboundMessage& message, std::uint32_t most) {
    const std::uint32_t more = std::min(most, message.fragments_left());
    message.grant(message.received_ + more);
    window -= more;
    return window != 0;
  };
  if (&by_age_.front() != &by_length_.front()) grant_up_to(by_age_.front(), (window + 7) / 8);
  by_length_.visit_while([&](InboundMessage& message) { return grant_up_to(message, window); });
}

}  // namespace rpc::detail
