#include "lib/protocol/inbound_message.h"

#include <algorithm>
#include <cstring>

namespace rpc::detail {

std::optional<Fragment> Fragment::parse(Bytes body, const wire::Limits& terms) {
  if (body.size() <= sizeof(wire::FragmentHeader)) return std::nullopt;
  const Fragment fragment{wire::load<wire::FragmentHeader>(body.data()),
                          body.subspan(sizeof(wire::FragmentHeader))};
  const std::uint64_t size = fragment.header.message_bytes;
  const std::uint64_t full_size = wire::fragment_bytes(terms.max_datagram_bytes);
  const std::uint64_t offset = fragment.header.index * full_size;
  if (size > terms.max_message_bytes || offset >= size ||
      fragment.bytes.size() != std::min(full_size, size - offset)) {
    return std::nullopt;
  }
  return fragment;
}

InboundMessage::InboundMessage(Channel& channel, CallKey call, bool is_response, std::uint32_t size,
                               std::span<std::byte> destination)
    : Claim(destination.size() >= size ? 0 : size, is_response),
      channel_(channel),
      call_(call),
      size_(size),
      count_(wire::fragment_count(size, channel.terms().max_datagram_bytes)),
      grant_{.fragments =
                 wire::unscheduled_fragments(channel.context().config.limits.unscheduled_bytes,
                                             channel.terms().max_datagram_bytes)},
      data_(destination.size() >= size ? destination.data() : nullptr) {}

[[gnu::noinline]] InboundMessage::~InboundMessage() {
  if (is_admitted()) --channel_.fragment_progress.admitted_messages;
  channel_.context().budget.leave(*this);
}

bool InboundMessage::add(const Fragment& fragment) {
  Channel::FragmentProgress& progress = channel_.fragment_progress;
  progress.is_since_admission = false;
  if (!is_admitted()) [[unlikely]] {
    if (!is_waiting()) channel_.context().budget.enter(*this);
    has_discarded_ = !is_admitted();
    if (has_discarded_) return false;
    // The admission is already answered, by this fragment.
    progress.is_since_admission = false;
  }
  const std::uint32_t index = fragment.header.index;
  std::uint64_t& word = arrived_[index / 64];
  const std::uint64_t bit = std::uint64_t{1} << (index % 64);
  if ((word & bit) != 0) return false;
  word |= bit;
  const std::size_t full_size = wire::fragment_bytes(channel_.terms().max_datagram_bytes);
  std::memcpy(data_ + index * full_size, fragment.bytes.data(), fragment.bytes.size());
  progress.bytes += fragment.bytes.size();
  if (progress.bytes >= kHeadwayBytes) progress.restart(channel_.context().now);
  if (++received_ == count_) return true;
  if (received_ >= next_grant_at_) grant_more();
  return false;
}

[[gnu::noinline]] void InboundMessage::grant_more() {
  const std::uint32_t full_size = wire::fragment_bytes(channel_.terms().max_datagram_bytes);
  const std::uint32_t share =
      std::max(channel_.context().budget.share_bytes() / full_size, kMinFragmentsInFlight);
  const std::uint32_t wanted = std::min(received_ + share, count_);
  if (wanted > grant_.fragments) {
    grant_.fragments = wanted;
    queue_grant();
  }
  next_grant_at_ = received_ + share / 4;
}

void InboundMessage::queue_grant() {
  if (std::exchange(is_grant_queued_, true)) return;
  channel_.queue(is_response() ? wire::FrameType::kResponseGrant : wire::FrameType::kRequestGrant,
                 call_);
}

// An evicted message still repeats its last grant, because only a fragment brings it back.
Written InboundMessage::write_grant(const QueuedFrame& frame, PacketWriter& writer) {
  if (frame.is_resend && is_grant_queued_) return Written::kObsolete;
  if (writer.room() < sizeof(wire::FrameHeader) + sizeof(grant_)) return Written::kNoRoom;
  writer.put(wire::FrameHeader{.type = frame.type(),
                               .slot = frame.header.slot,
                               .size = sizeof(grant_),
                               .call_id = frame.header.call_id});
  writer.put(grant_);
  is_grant_queued_ = false;
  return Written::kDone;
}

bool InboundMessage::take_memory() {
  if (data_ != nullptr) return true;
  BufferPool& pool = channel_.context().pool;
  Block* block = is_response() ? pool.allocate(size_) : pool.allocate_for_request(size_);
  if (block == nullptr) return false;
  buffer_ = Access::adopt(block, size_);
  data_ = block->data;
  return true;
}

void InboundMessage::on_admitted() {
  // Time runs from the first admission that the peer has not answered, so one that announces many
  // messages and sends none is waited for only once. Nor does a small message excuse a large one.
  Channel::FragmentProgress& progress = channel_.fragment_progress;
  if (progress.admitted_messages++ == 0 && !progress.is_since_admission) {
    progress.restart(channel_.context().now);
    progress.is_since_admission = true;
  }
  arrived_.assign((count_ + 63) / 64, 0);
  if (std::exchange(has_discarded_, false)) grant_ = {.fragments = 0, .round = grant_.round + 1};
  grant_more();
}

void InboundMessage::on_evicted() {
  --channel_.fragment_progress.admitted_messages;
  buffer_ = {};
  data_ = nullptr;
  arrived_.clear();
  received_ = 0;
  has_discarded_ = true;
  evictions_ = std::min<std::uint8_t>(evictions_ + 1, kMaxPatienceDoublings);
}

Time InboundMessage::stalls_at() const {
  return channel_.fragment_progress.at +
         channel_.context().config.stall_eviction * (1 << evictions_);
}

}  // namespace rpc::detail
