#include "lib/packet/sent_packets.h"

#include <algorithm>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/packet/link_config.h"

namespace rpc::detail {

const SentPacket* SentPackets::oldest_unanswered() const {
  if (acked_end_ == next_number()) return nullptr;
  wire::PacketNumber number = acked_end_;
  while (awaits_ack() && !packets_[number].requests_ack) ++number;
  return &packets_[number];
}

bool SentPackets::acknowledge(wire::PacketNumber end, Bytes ranges, Acked& acked) {
  if (static_cast<std::int32_t>(next_number() - end) < 0) return false;
  if (next_number() - end < span()) acknowledge_range({oldest(), end}, acked);
  for (; !ranges.empty(); ranges = ranges.subspan(sizeof(wire::NumberRange))) {
    const auto range = load<wire::NumberRange>(ranges.data());
    // Comparing distances from the previous range is safe when packet numbers wrap around.
    if (range.first - end >= range.end - end || range.end - end > next_number() - end) break;
    end = range.end;
    if (next_number() - end >= span()) continue;
    acknowledge_range({next_number() - std::min(next_number() - range.first, span()), end}, acked);
  }
  while (has_gaps() && packets_.front().state == SentPacket::State::kAcked) forget_oldest();
  return ranges.empty();
}

// The range must lie among the tracked packets.
void SentPackets::acknowledge_range(wire::NumberRange range, Acked& acked) {
  for (wire::PacketNumber number = range.first; number != range.end; ++number) {
    SentPacket& packet = packets_[number];
    if (packet.state == SentPacket::State::kInFlight) {
      has_seen_reordering_ |= wire::precedes(number, acked_end_);
      resolve(packet, SentPacket::State::kAcked);
      acked.bytes += packet.size;
      acked.longest_bytes = std::max(acked.longest_bytes, static_cast<std::uint16_t>(packet.size));
      ++acked.packets;
    } else if (std::exchange(packet.state, SentPacket::State::kAcked) == SentPacket::State::kLost) {
      has_seen_reordering_ = true;
      if (acked.spurious++ == 0 && reorder_doublings_ < kMaxReorderDoublings) ++reorder_doublings_;
    }
  }
  if (!wire::precedes(acked_end_, range.end)) return;
  acked.is_new_largest = true;
  set_acked_end(range.end);
}

void SentPackets::resolve(SentPacket& packet, SentPacket::State state) {
  RPC_ASSERT(packet.state == SentPacket::State::kInFlight && bytes_in_flight() >= packet.size);
  packet.state = state;
  bytes_resolved_ += packet.size;
  ++resolved_;
  update_span_limit();
}

void SentPackets::forget_oldest() {
  RPC_ASSERT(resolved_ != 0);
  packets_.pop_front();
  --resolved_;
  update_span_limit();
}

void SentPackets::update_span_limit() {
  span_limit_ = std::min(window_ + resolved_, 2 * kMaxWindowPackets);
}

void SentPackets::detect_lost(Time now, Duration rtt,
                              absl::FunctionRef<void(const SentPacket&)> on_lost) {
  // The thresholds are those of RFC 9002, section 6.1, except that this one starts at 5/4 of the
  // RTT and grows after spurious losses, and that reordering disables the packet threshold.
  const Duration time_threshold = rtt + rtt / 4 * (1 << reorder_doublings_);
  loss_time_ = kNever;
  for (wire::PacketNumber number = oldest(); wire::precedes(number, acked_end_); ++number) {
    SentPacket& packet = packets_[number];
    if (packet.state != SentPacket::State::kInFlight) continue;
    const bool is_far_behind = !has_seen_reordering_ && acked_end_ - number > kPacketThreshold;
    if (!is_far_behind && now < packet.sent_at + time_threshold) {
      loss_time_ = packet.sent_at + time_threshold;
      break;
    }
    // The packet stays in flight during the callback, so that the SendBuffer does not reuse its
    // bytes.
    on_lost(packet);
    resolve(packet, SentPacket::State::kLost);
  }
  // A lost packet is remembered for a while, so that its late acknowledgement reveals reordering.
  for (; has_gaps() && packets_.front().state != SentPacket::State::kInFlight; forget_oldest()) {
    const Time forget_at = packets_.front().sent_at + 3 * time_threshold;
    if (packets_.front().state == SentPacket::State::kLost && now < forget_at &&
        span() <= kMaxWindowPackets) {
      loss_time_ = std::min(loss_time_, forget_at);
      return;
    }
  }
}

const std::byte* SentPackets::oldest_buffered() const {
  for (wire::PacketNumber number = oldest(); number != next_number(); ++number) {
    const SentPacket& packet = packets_[number];
    if (packet.content == SentPacket::Content::kBuffered &&
        packet.state == SentPacket::State::kInFlight) {
      return packet.buffered();
    }
  }
  return nullptr;
}

}  // namespace rpc::detail
