#include "lib/call/inbound_message.h"

#include <algorithm>
#include <cstring>

#include "lib/call/frame_writer.h"
#include "lib/memory/access.h"

namespace rpc::detail {

std::optional<Fragment> Fragment::parse(Bytes body, std::uint32_t payload_bytes,
                                        std::uint32_t max_message_bytes) {
  if (body.size() <= sizeof(wire::FragmentHeader)) return std::nullopt;
  const Fragment fragment{load<wire::FragmentHeader>(body.data()),
                          body.subspan(sizeof(wire::FragmentHeader))};
  const std::uint64_t size = fragment.header.message_bytes;
  const std::uint64_t full_size = wire::fragment_bytes(payload_bytes);
  const std::uint64_t offset = fragment.header.index * full_size;
  if (size > max_message_bytes || offset >= size ||
      fragment.bytes.size() != std::min(full_size, size - offset)) {
    return std::nullopt;
  }
  return fragment;
}

InboundMessage::InboundMessage(InboundQueue& queue, wire::CallKey key, bool is_response,
                               std::uint32_t size, std::span<std::byte> destination)
    : Claim(destination.size() >= size ? 0 : size, is_response),
      queue_(queue),
      key_(key),
      size_(size),
      count_(wire::fragment_count(size, queue.link_.max_payload_bytes())),
      grant_{.fragments = wire::unscheduled_fragments(
                 queue.context_.config.limits.unscheduled_bytes, queue.link_.max_payload_bytes())},
      data_(destination.size() >= size ? destination.data() : nullptr) {}

InboundMessage::~InboundMessage() {
  if (is_admitted()) queue_.remove(*this);
  queue_.context_.budget.leave(*this);
}

bool InboundMessage::add(const Fragment& fragment) {
  queue_.awaits_first_fragment_ = false;
  if (rarely(!is_admitted())) {
    if (!is_waiting()) queue_.context_.budget.enter(*this);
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
  const std::size_t full_size = wire::fragment_bytes(queue_.link_.max_payload_bytes());
  std::memcpy(data_ + index * full_size, fragment.bytes.data(), fragment.bytes.size());
  ++received_;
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

bool InboundMessage::take_memory() {
  if (data_ != nullptr) return true;
  BufferPool& pool = queue_.context_.pool;
  Block* block = is_response() ? pool.allocate(size_) : pool.allocate_for_request(size_);
  if (block == nullptr) return false;
  buffer_ = Access::adopt(block, size_);
  data_ = block->data;
  return true;
}

void InboundMessage::on_admitted() {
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
  arrived_.clear();
  received_ = 0;
  has_discarded_ = true;
  evictions_ = std::min<std::uint8_t>(evictions_ + 1, kMaxPatienceDoublings);
}

Time InboundMessage::stalls_at() const {
  return queue_.progress_at_ + queue_.context_.config.stall_eviction * (1 << evictions_);
}

const Route& InboundMessage::sender() const { return queue_.link_.route(); }

void InboundQueue::add(InboundMessage& message) {
  if (admitted_.empty()) {
    context_.budget.add_sender();
    // Time runs from the first admission that the peer has not answered, so one that announces many
    // messages and sends none is waited for only once. Nor does a small message excuse a large one.
    if (!std::exchange(awaits_first_fragment_, true)) {
      progress_at_ = context_.clock.now();
      stored_bytes_ = 0;
    }
  }
  admitted_.push_back(message);
  grant_more();
}

void InboundQueue::remove(InboundMessage& message) {
  message.ListNode<InboundQueue>::unlink();
  if (admitted_.empty()) return context_.budget.remove_sender();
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
  std::uint32_t share =
      std::max(context_.budget.share_bytes() / wire::fragment_bytes(link_.max_payload_bytes()),
               kMinFragmentsInFlight);
  fragments_until_grant_ = share / 4;
  admitted_.visit_while([&](InboundMessage& message) {
    const std::uint32_t more = std::min(share, message.count_ - message.received_);
    message.grant(message.received_ + more);
    share -= more;
    return share != 0;
  });
}

}  // namespace rpc::detail
