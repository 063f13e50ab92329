// Tracks which data packets a link has received, and when to acknowledge them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "lib/base/branch.h"
#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Bounds on the time at which a packet reached this host.
struct Arrival {
  Time earliest;
  Time latest;
  /// When the endpoint polled the transport and got the packet.
  Time noticed;
};

class ReceivedPackets {
 public:
  /// False for a duplicate, and for a packet too old to be distinguished from one.
  bool is_new(wire::PacketNumber number) const {
    return usually(number == end_) || is_new_out_of_order(number);
  }

  /// `number` is the header's, and must be new.
  void record(wire::PacketNumber number, const wire::PacketHeader& header, Time arrived_at) {
    pending_ack_ |= kLater | (header.flags & kRequested);
    if (rarely(number != end_) || rarely(has_gaps_)) {
      return record_among_gaps(number, header.oldest(number), arrived_at);
    }
    ++end_;
    largest_arrived_at_ = arrived_at;
  }

  /// Like `record`, for the `count` packets from `end()` on, whose headers together have `flags`.
  /// There must be no gaps, and the previous packet must have arrived at the same time.
  void record_next(std::uint32_t count, std::uint8_t flags) {
    pending_ack_ |= flags & kRequested;
    end_ += count;
  }

  /// Counts an ECN CE mark. Returns whether it starts a run of marks, which is acknowledged at
  /// once.
  bool record_mark(wire::PacketNumber number) {
    ++marks_;
    return std::exchange(last_marked_, number) != number - 1;
  }

  /// Whether anything has arrived since the last acknowledgement.
  bool has_pending_ack() const { return pending_ack_ != 0; }
  /// Whether an acknowledgement must be sent in this loop pass.
  bool is_urgent() const { return (pending_ack_ & (kRequested | kNow)) != 0; }
  /// Whether the peer requested the acknowledgement, and so will probe if it is lost.
  bool is_requested() const { return (pending_ack_ & kRequested) != 0; }
  /// Keeps the acknowledgement urgent, but stops a reply from relying on the peer's probes.
  void forget_request() {
    if (is_requested()) pending_ack_ = kNow | kLater;
  }
  void make_urgent() { pending_ack_ |= kNow; }
  Time largest_arrived_at() const { return largest_arrived_at_; }

  /// One past the largest number that has arrived.
  wire::PacketNumber end() const { return end_; }

  /// Whether a header alone cannot acknowledge all that has arrived.
  bool has_gaps() const { return has_gaps_; }

  /// The next three give the acknowledgement fields of a header that is sent at `departure`.
  wire::PacketNumber ack() const { return rarely(has_gaps_) ? gaps_.front().first : end_; }
  std::uint8_t marks() const { return marks_; }
  std::uint32_t ack_delay_ns(Time departure) const {
    const auto delay = static_cast<std::uint64_t>((departure - largest_arrived_at_).count());
    return std::min<std::uint64_t>(delay, wire::PacketHeader::kNoAckDelay);
  }

  /// Writes as many ACK ranges as fit, oldest first, and returns their size in bytes.
  std::size_t list_ranges(std::span<std::byte> payload) const;
  std::size_t range_count() const { return gaps_.size(); }

  void on_ack_sent() { pending_ack_ = 0; }
  void trim() { gaps_.shrink_to_fit(); }

 private:
  /// The bits of `pending_ack_`, which say how soon an acknowledgement is due.
  static constexpr std::uint8_t kRequested = wire::PacketHeader::kAckRequest;
  static constexpr std::uint8_t kNow = 2;
  static constexpr std::uint8_t kLater = 4;

  /// The 16 bits of `PacketHeader::oldest_bits` limit how far ahead a sender can be.
  static constexpr std::uint32_t kMaxJump = 0xffff;

  bool is_new_out_of_order(wire::PacketNumber number) const;
  void record_among_gaps(wire::PacketNumber number, wire::PacketNumber oldest, Time arrived_at);

  wire::PacketNumber end_ = wire::kFirstNumber;
  std::uint8_t pending_ack_ = 0;
  bool has_gaps_ = false;
  std::uint8_t marks_ = 0;
  wire::PacketNumber last_marked_ = wire::kFirstNumber;
  Time largest_arrived_at_;
  /// The missing packets that the peer still tracks, oldest first.
  std::vector<wire::NumberRange> gaps_;
};

}  // namespace rpc::detail
