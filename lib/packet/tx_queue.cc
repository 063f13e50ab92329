#include "lib/packet/tx_queue.h"

#include <cmath>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/prefetch.h"
#include "lib/packet/pieces.h"
#include "lib/time/arithmetic.h"

namespace rpc::detail {
namespace {

// An odd number of cache lines, so that the heads of a batch do not compete for one cache set.
std::size_t scratch_stride_for(std::size_t datagram_bytes) {
  constexpr std::size_t kLineBytes = 64;
  return ((datagram_bytes + kLineBytes - 1) / kLineBytes | 1) * kLineBytes;
}

}  // namespace

TxQueue::TxQueue(const LinkConfig& config, Transport& transport, LoopClock& clock,
                 Counters& counters)
    : transport_(transport),
      clock_(clock),
      counters_(counters),
      batch_(std::max(transport.info().tx_batch_packets, 1U)),
      packets_(std::make_unique<TxPacket[]>(batch_ + kMaxReplies + 1)),
      limit_(batch_),
      models_wire_(transport.info().link_gbps > 0 || config.drop_probability > 0),
      scratch_stride_(scratch_stride_for(config.limits.max_datagram_bytes)),
      scratch_(std::make_unique_for_overwrite<std::byte[]>((batch_ + kMaxReplies + 1) *
                                                           scratch_stride_)),
      peer_timeout_(config.peer_timeout),
      ns_per_byte_(transport.info().link_gbps > 0 ? 8 / transport.info().link_gbps : 0),
      wire_overhead_bytes_(transport.info().wire_overhead_bytes + config.security.trailer_bytes()),
      drop_threshold_(static_cast<std::uint64_t>(
          std::ldexp(config.drop_probability, decltype(random_)::word_size))),
      random_(config.seed) {}

[[gnu::noinline]] void TxQueue::add_copy(const Route& route, Bytes message, std::size_t size) {
  std::fill(copy_bytes(message, scratch()), scratch() + size, std::byte{0});
  add(route, {scratch(), size});
}

void TxQueue::reply(const Route& route, Bytes message, std::size_t size) {
  if (std::max(limit_, count_) >= batch_ + kMaxReplies) return;
  const std::size_t before = count_;
  add_copy(route, message, size);
  limit_ += count_ - before;
  needs_cleanup_ = true;
}

void TxQueue::seal_from(std::size_t first, PacketProtection& protection) {
  for (std::size_t index = first; index < count_; ++index) {
    // Prefetches the next body, since the cipher outruns the memory of a large message.
    if (index + 1 < count_)
      prefetch(packets_[index + 1].body.data(), packets_[index + 1].body.size());
    TxPacket& packet = packets_[index];
    packet.head = protection.seal(packet.head, std::exchange(packet.body, {}), scratch_of(index));
    packet.hold = {};
    packet.zero_copy = false;
    bytes_ += wire::kTrailerBytes;
  }
}

void TxQueue::cut_from(std::size_t first, std::uint32_t limit_bytes) {
  while (first < count_ && packets_[first].size() <= limit_bytes) ++first;
  // Small datagrams behind a large one also go through `overflow_`, to keep their order.
  for (TxPacket& packet : std::span(packets_.get(), count_).subspan(first)) {
    std::vector<std::byte> whole(packet.size());
    copy_bytes(packet.body, copy_bytes(packet.head, whole.data()));
    bytes_ -= whole.size();
    const auto add = [&](std::vector<std::byte> bytes) {
      overflow_.emplace_back(packet.route, std::move(bytes));
    };
    whole.size() <= limit_bytes ? add(std::move(whole))
                                : cut_into_pieces(whole, limit_bytes, datagrams_cut_++, add);
    packet = {};
  }
  count_ = first;
  take_overflow();
}

void TxQueue::take_overflow() {
  for (; !overflow_.empty() && has_room(); overflow_.pop_front()) {
    const auto& [route, bytes] = overflow_.front();
    push(route, {scratch(), copy_bytes(bytes, scratch())});
  }
  needs_cleanup_ |= !overflow_.empty();
}

[[gnu::noinline]] bool TxQueue::apply_wire_model(std::size_t bytes) {
  add_to_backlog(bytes);
  if (drop_threshold_ == 0 || random_() >= drop_threshold_) return true;
  ++counters_.injected_drops;
  return false;
}

[[gnu::noinline]] void TxQueue::drain_wire() {
  const Duration elapsed = clock_.now() - std::exchange(backlog_at_, clock_.now());
  backlog_ns_ = saturated_ns(std::min(Duration(backlog_ns_) - elapsed, kMaxBacklog));
}

// Moves the datagrams that the transport did not accept to the front, and clears the other entries.
[[gnu::noinline]] TxQueue::Taken TxQueue::clean_up_after_send(std::size_t taken, Time built_at) {
  const Time now = clock_.now();
  built_at = std::min(built_at, refused_built_at_);
  if (taken != 0 && now - built_at > kPromptSend) slow_sends_.add(built_at, now);
  const Taken result = taken == count_ ? Taken::kAll : taken != 0 ? Taken::kSome : Taken::kNone;
  if (result != Taken::kAll) ++counters_.transport_full;
  refusing_since_ = result == Taken::kAll    ? kNever
                    : result == Taken::kSome ? now
                                             : std::min(refusing_since_, now);
  // Unsent datagrams are dropped in the end, since they keep closing links from sending a Close.
  const bool gives_up = refusing_since_ < now - peer_timeout_;
  const std::size_t kept = gives_up ? 0 : count_ - taken;
  counters_.send_drops += count_ - taken - kept;

  std::size_t refused_bytes = 0;
  for (std::size_t index = taken; index < count_; ++index) refused_bytes += packets_[index].size();
  counters_.bytes_sent += bytes_ - refused_bytes;
  bytes_ = gives_up ? 0 : refused_bytes;
  for (std::size_t index = 0; index < kept; ++index) {
    TxPacket& packet = packets_[index];
    if (taken != 0) packet = std::move(packets_[taken + index]);
    // The packet is copied, since its link may free the head before the transport has room, and a
    // call that ends meanwhile must give its body back.
    std::byte* const copy = scratch_of(index);
    if (packet.head.data() != copy) copy_bytes(packet.head, copy);
    packet.head = {copy, copy_bytes(packet.body, copy + packet.head.size())};
  }
  for (TxPacket& packet : std::span(packets_.get(), count_)) {
    packet.body = {};
    Access::drop_hold(packet.hold);
    packet.zero_copy = false;
  }
  count_ = kept;
  // The batch admits nothing new until the remainder is sent, so that the queue is sure to drain.
  limit_ = kept == 0 ? batch_ : std::max(limit_, taken) - taken;
  refused_built_at_ = kept == 0 ? kNever : built_at;
  needs_cleanup_ = result != Taken::kAll;
  if (gives_up) overflow_.clear();
  take_overflow();
  return result;
}

}  // namespace rpc::detail
