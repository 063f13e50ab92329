// The packets that a link has in flight, and the rules that declare one lost (RFC 9002).
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>

#include "lib/base/assert.h"
#include "lib/base/branch.h"
#include "lib/base/ring.h"
#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

struct SentPacket {
  enum class Content : std::uint8_t { kBuffered, kChunk, kProbe };
  enum class State : std::uint8_t { kInFlight, kAcked, kLost };

  const std::byte* buffered() const { return reinterpret_cast<const std::byte*>(origin); }
  Time departure() const { return sent_at + Duration(local_delay_ns); }

  Time sent_at;
  /// The owner's tag of a chunk, or else where the packet lies in the SendBuffer.
  std::uint64_t origin = 0;
  /// How long after `sent_at` it may still have been in this host.
  std::uint32_t local_delay_ns = 0;
  std::uint16_t size = 0;
  Content content = Content::kBuffered;
  bool requests_ack = false;
  State state = State::kInFlight;
};

class SentPackets {
 public:
  /// What one acknowledgement covered for the first time.
  struct Acked {
    std::uint32_t bytes = 0;
    std::uint32_t packets = 0;
    /// Packets that had been declared lost.
    std::uint32_t spurious = 0;
    /// Whether it reached a larger number than any before.
    bool is_further = false;
  };

  wire::PacketNumber oldest() const { return packets_.begin_position(); }
  wire::PacketNumber next_number() const { return packets_.end_position(); }
  /// The packets from the oldest that is tracked to the newest.
  std::uint32_t span() const { return packets_.size(); }
  std::uint32_t bytes_in_flight() const { return bytes_in_flight_; }
  std::uint32_t packets_in_flight() const { return span() - resolved_; }

  /// The peer's limit on packets in flight.
  void set_window(std::uint32_t packets) {
    window_ = packets;
    update_span_limit();
  }
  std::uint32_t window() const { return window_; }
  bool is_window_full() const { return span() >= span_limit_; }

  /// Whether a packet that asked for an acknowledgement is still unanswered.
  bool awaits_ack() const { return wire::precedes(acked_end_, requested_end_); }

  /// The packets, and their bytes, that follow the last request for an acknowledgement.
  std::uint32_t unrequested_packets() const { return next_number() - requested_end_; }
  std::uint32_t unrequested_bytes() const { return unrequested_bytes_; }

  /// It stays readable after the acknowledgement that reached it, until the next `add`.
  const SentPacket& newest_acked() const { return packets_[acked_end_ - 1]; }

  /// Gives the packet the next number.
  void add(const SentPacket& packet) {
    packets_.push_back(packet);
    bytes_in_flight_ += packet.size;
    unrequested_bytes_ = packet.requests_ack ? 0 : unrequested_bytes_ + packet.size;
    if (packet.requests_ack) requested_end_ = next_number();
  }

  /// Records that the newest packet asks for an acknowledgement after all.
  void request_ack() {
    requested_end_ = next_number();
    packets_[requested_end_ - 1].requests_ack = true;
    unrequested_bytes_ = 0;
  }

  /// When the oldest unanswered packet left: of those that ask for an acknowledgement, if any does.
  Time unanswered_since() const;

  /// Records that the packets sent from `since` on may have been in this host until `left_at`.
  void postpone(Time since, Time left_at);

  /// Acknowledges every packet before `end`, and then the `ranges` that follow it. Returns false,
  /// and stops, at one that is malformed or covers a packet that was never sent.
  bool acknowledge(wire::PacketNumber end, Bytes ranges, Acked& acked) {
    const std::uint32_t count = end - oldest();
    if (rarely(has_gaps()) || rarely(!ranges.empty()) || rarely(count - 1 >= span())) {
      Acked among_gaps;
      const bool is_well_formed = acknowledge_among_gaps(end, ranges, among_gaps);
      acked = among_gaps;
      return is_well_formed;
    }
    acked = {.packets = count, .is_further = true};
    for (; oldest() != end; packets_.pop_front()) acked.bytes += packets_.front().size;
    RPC_ASSERT(resolved_ == 0 && bytes_in_flight_ >= acked.bytes);
    bytes_in_flight_ -= acked.bytes;
    set_acked_end(end);
    return true;
  }

  /// Whether a tracked packet is older than an acknowledged one, so `detect_lost` has work.
  bool has_gaps() const { return oldest() != acked_end_; }

  /// Passes each packet that is now declared lost to `on_lost`, which must not add packets.
  void detect_lost(Time now, Duration rtt, absl::FunctionRef<void(const SentPacket&)> on_lost);

  /// When `detect_lost` has more to do without another acknowledgement.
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
      unrequested_bytes_ = 0;
    }
  }

  bool acknowledge_among_gaps(wire::PacketNumber end, Bytes ranges, Acked& acked);
  void acknowledge_range(wire::NumberRange range, Acked& acked);
  void resolve(SentPacket& packet, SentPacket::State state);
  void forget_oldest();
  void update_span_limit();

  /// Positions are packet numbers.
  Ring<SentPacket> packets_{wire::kFirstNumber};
  std::uint32_t bytes_in_flight_ = 0;
  /// The tracked packets that are no longer in flight. There are none unless there are gaps.
  std::uint32_t resolved_ = 0;
  std::uint32_t span_limit_ = 0;
  /// One past the largest acknowledged number.
  wire::PacketNumber acked_end_ = wire::kFirstNumber;
  /// One past the last packet that asked for an acknowledgement, or `acked_end_` if that is later.
  wire::PacketNumber requested_end_ = wire::kFirstNumber;
  std::uint32_t unrequested_bytes_ = 0;
  std::uint16_t window_ = 0;
  bool has_seen_reordering_ = false;
  std::uint8_t reorder_doublings_ = 0;
  Time loss_time_ = kNever;
};

}  // namespace rpc::detail
