#include "lib/protocol/tx_queue.h"

#include <cmath>

namespace rpc::detail {
namespace {

void clear_body(TxPacket& packet) {
  packet.body = {};
  packet.hold = {};
  packet.zero_copy = false;
}

}  // namespace

TxQueue::TxQueue(const Config& config, Counters& counters)
    : batch_(config.tx_batch_packets),
      packets_(batch_ + kMaxReplies + 1),
      origins_(packets_.size()),
      heads_(new std::byte[packets_.size() * (config.limits.max_datagram_bytes + kAlignment)]),
      models_link_(config.link_gbps > 0 || config.drop_probability > 0),
      ns_per_byte_(config.link_gbps > 0 ? 8 / config.link_gbps : 0),
      wire_overhead_bytes_(config.wire_overhead_bytes),
      drop_threshold_(static_cast<std::uint64_t>(
          std::ldexp(config.drop_probability, decltype(random_)::word_size))),
      counters_(counters),
      random_(config.seed) {
  restart();
}

void TxQueue::reply(Bytes message, std::size_t size, const Route& route) {
  if (limit_ == &packets_[batch_ + kMaxReplies]) return;
  PacketWriter writer = begin(static_cast<std::uint32_t>(size));
  writer.put_bytes(message.data(), message.size());
  writer.pad_to(size);
  const TxPacket* const before = next_;
  commit(writer, route);
  limit_ += next_ - before;
}

std::size_t TxQueue::pop(std::size_t count) {
  std::size_t bytes = 0;
  for (const TxPacket* const end = unsent_ + count; unsent_ != end; ++unsent_) {
    bytes += unsent_->size();
    if (unsent_->hold) clear_body(*unsent_);
  }
  bytes_ -= bytes;
  if (empty()) {
    has_bodies_ = false;
    restart();
  }
  return bytes;
}

bool TxQueue::survives_draw() {
  if (random_() >= drop_threshold_) return true;
  clear_body(*next_);
  ++counters_.injected_drops;
  return false;
}

}  // namespace rpc::detail
