// The packets that a link has in flight, and the rules that declare one lost (RFC 9002).
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "lib/base/assert.h"
#include "lib/base/branch.h"
#include "lib/base/prefetch.h"
#include "lib/base/ring.h"
#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

struct SentPacket {
  enum class Content : std::uint8_t { kBuffered, kChunk, kProbe };
  enum class State : std::uint16_t { kInFlight, kAcked, kLost };

  static SentPacket of_buffered(Bytes packet, Time now) {
    return {.sent_at = now,
            .origin = reinterpret_cast<std::uintptr_t>(packet.data()),
            .size = static_cast<std::uint32_t>(packet.size())};
  }
  const std::byte* buffered() const { return reinterpret_cast<const std::byte*>(origin); }

  Time sent_at;
  /// For a chunk, the owner's tag. Otherwise the packet's address in the SendBuffer.
  std::uint64_t origin = 0;
  /// The estimated time that the packet queued at the network interface.
  std::uint32_t local_delay_ns = 0;
  /// The total bytes sent up to and including this packet, modulo 2^32.
  std::uint32_t end_offset = 0;
  std::uint32_t size = 0;
  Content content = Content::kBuffered;
  bool requests_ack = false;
  State state = State::kInFlight;
};

class SentPackets {
 public:
  /// The packets that one acknowledgement newly acknowledged.
  struct Acked {
    std::uint32_t bytes = 0;
    std::uint32_t packets = 0;
    /// Packets that had been declared lost.
    std::uint32_t spurious = 0;
    /// The size of the longest. Only `acknowledge` sets it.
    std::uint16_t longest_bytes = 0;
    /// Whether the largest acknowledged packet number increased.
    bool is_new_largest = false;
  };

  /// The oldest packet that is still tracked, or `next_number()` if there is none.
  wire::PacketNumber oldest() const { return packets_.begin_position(); }
  wire::PacketNumber next_number() const { return packets_.end_position(); }
  /// The number of packets from the oldest that is tracked to the newest.
  std::uint32_t span() const { return packets_.size(); }
  std::uint32_t bytes_in_flight() const {
    return static_cast<std::uint32_t>(bytes_sent_) - bytes_resolved_;
  }
  std::uint64_t bytes_sent() const { return bytes_sent_; }
  std::uint32_t packets_in_flight() const { return span() - resolved_; }

  /// The peer's limit on packets in flight.
  void set_window(std::uint32_t packets) {
    window_ = packets;
    update_span_limit();
  }
  std::uint32_t window() const { return window_; }
  bool is_window_full() const { return span() >= span_limit_; }
  /// Requires that the window is not exceeded.
  std::uint32_t window_room() const { return span_limit_ - span(); }

  /// Whether a packet that asked for an acknowledgement is still unanswered.
  bool awaits_ack() const { return wire::precedes(acked_end_, requested_end_); }

  /// The packets, and their bytes, that follow the last request for an acknowledgement.
  std::uint32_t packets_since_ack_request() const { return next_number() - requested_end_; }
  std::uint32_t bytes_since_ack_request() const {
    return static_cast<std::uint32_t>(bytes_sent_) - requested_offset_;
  }

  /// Valid from the acknowledgement that covered the packet until the next `add`.
  const SentPacket& largest_acked() const { return packets_[acked_end_ - 1]; }

  /// Visits the packets from `first` on, unless one of them has been acknowledged.
  void visit_unacknowledged(wire::PacketNumber first,
                            absl::FunctionRef<void(const SentPacket&)> visit) const {
    if (first - acked_end_ > next_number() - acked_end_) return;
    for (; first != next_number(); ++first) visit(packets_[first]);
  }

  void prefetch_next() const { prefetch(packets_.next_place()); }

  /// Gives the packet the next number.
  void add(SentPacket packet) {
    packet.end_offset = bytes_sent_ += packet.size;
    packets_.push_back(packet);
  }

  /// Adds at most `most` packets, and stops once they total `bytes`. `make(number)` returns each.
  template <typename Make>
  void add_run(std::uint32_t most, std::uint32_t bytes, Make make) {
    wire::PacketNumber number = next_number();
    const wire::PacketNumber end = number + std::min(most, packets_.room());
    const std::uint64_t end_bytes = bytes_sent_ + bytes;
    std::uint64_t bytes_sent = bytes_sent_;
    const auto places = packets_.view();
    for (; number != end && bytes_sent < end_bytes; ++number) {
      SentPacket packet = make(number);
      packet.end_offset = bytes_sent += packet.size;
      places[number] = packet;
    }
    packets_.push_until(number);
    bytes_sent_ = bytes_sent;
  }

  SentPacket& operator[](wire::PacketNumber number) { return packets_[number]; }

  /// Records that a packet asks for an acknowledgement. No later packet may have asked.
  void request_ack(wire::PacketNumber number) {
    SentPacket& packet = packets_[number];
    packet.requests_ack = true;
    requested_end_ = number + 1;
    requested_offset_ = packet.end_offset;
  }

  /// Returns the first packet after the largest acknowledged that requests an acknowledgement. If
  /// none requests one, returns the first packet after it, or null.
  const SentPacket* oldest_unanswered() const;

  /// Whether `end` acknowledges some of the packets in flight, and there are no gaps among them.
  bool is_in_order(wire::PacketNumber end) const {
    return usually(!has_gaps()) && usually(end - oldest() - 1 < span());
  }

  /// Requires `is_in_order(end)`.
  Acked acknowledge_in_order(wire::PacketNumber end) {
    RPC_ASSERT(is_in_order(end) && resolved_ == 0);
    const std::uint32_t offset = packets_[end - 1].end_offset;
    const Acked acked{.bytes = offset - std::exchange(bytes_resolved_, offset),
                      .packets = end - oldest(),
                      .is_new_largest = true};
    packets_.pop_until(end);
    set_acked_end(end);
    return acked;
  }

  /// Acknowledges every packet before `end`, and then the `ranges`. Stops and returns false at a
  /// range that is malformed or covers a packet that was never sent.
  bool acknowledge(wire::PacketNumber end, Bytes ranges, Acked& acked);

  /// Whether a tracked packet is older than an acknowledged one, so `detect_lost` has work.
  bool has_gaps() const { return oldest() != acked_end_; }

  /// Passes each packet that is now declared lost to `on_lost`, which must not add packets.
  void detect_lost(Time now, Duration rtt, absl::FunctionRef<void(const SentPacket&)> on_lost);

  /// Stops watching for late acknowledgements of the oldest lost packets.
  void forget_lost() {
    while (has_gaps() && packets_.front().state != SentPacket::State::kInFlight) forget_oldest();
  }

  /// When `detect_lost` must run again if no acknowledgement arrives first.
  Time loss_time() const { return has_gaps() ? loss_time_ : kNever; }

  /// The oldest packet in flight that lies in the SendBuffer, or null.
  const std::byte* oldest_buffered() const;

  void trim() { packets_.free_if_empty(); }

 private:
  static constexpr std::uint32_t kPacketThreshold = 3;
  static constexpr std::uint8_t kMaxReorderDoublings = 4;

  void set_acked_end(wire::PacketNumber end) {
    acked_end_ = end;
    if (wire::precedes(requested_end_, end)) {
      requested_end_ = end;
      requested_offset_ = largest_acked().end_offset;
    }
  }

  void acknowledge_range(wire::NumberRange range, Acked& acked);
  void resolve(SentPacket& packet, SentPacket::State state);
  void forget_oldest();
  void update_span_limit();

  /// Positions are packet numbers.
  Ring<SentPacket> packets_{wire::kFirstNumber};
  std::uint64_t bytes_sent_ = 0;
  /// The total bytes acknowledged or lost, modulo 2^32.
  std::uint32_t bytes_resolved_ = 0;
  /// The tracked packets that are no longer in flight. There are none unless there are gaps.
  std::uint32_t resolved_ = 0;
  std::uint32_t span_limit_ = 0;
  /// One past the largest acknowledged number.
  wire::PacketNumber acked_end_ = wire::kFirstNumber;
  /// One past the last packet that asked for an acknowledgement, or `acked_end_` if that is later.
  wire::PacketNumber requested_end_ = wire::kFirstNumber;
  std::uint32_t requested_offset_ = 0;
  std::uint16_t window_ = 0;
  bool has_seen_reordering_ = false;
  std::uint8_t reorder_doublings_ = 0;
  Time loss_time_ = kNever;
};

}  // namespace rpc::detail
