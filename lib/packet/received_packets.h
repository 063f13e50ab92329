// Which of a link's data packets have arrived, and what the peer must be told of them.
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

/// When a packet reached this host, which was at some moment from `earliest` to `latest`.
struct Arrival {
  Time earliest;
  Time latest;
  /// When the endpoint asked the transport for it.
  Time noticed;
};

class ReceivedPackets {
 public:
  /// False for a repeat, and for a packet so late that it cannot be told from one.
  bool is_new(wire::PacketNumber number) const {
    return usually(number == end_) || is_new_out_of_order(number);
  }

  /// The packet must be new.
  void record(const wire::PacketHeader& header, Time arrived_at) {
    owed_ |= kLater | (header.flags & kRequested);
    if (rarely(header.number != end_) || rarely(has_gaps_)) {
      return record_among_gaps(header.number, header.oldest(), arrived_at);
    }
    ++end_;
    newest_arrived_at_ = arrived_at;
  }

  /// Counts a CE mark, and returns whether it starts a run of them, which the peer should hear now.
  bool record_mark(wire::PacketNumber number) {
    ++marks_;
    return std::exchange(last_marked_, number) != number - 1;
  }

  /// Whether anything has arrived since the last acknowledgement.
  bool has_news() const { return owed_ != 0; }
  /// Whether the news must go out in this pass.
  bool is_urgent() const { return (owed_ & (kRequested | kNow)) != 0; }
  /// Whether the peer asked for it, and so will probe if it does not come.
  bool is_requested() const { return (owed_ & kRequested) != 0; }
  /// Keeps the news urgent, but lets nothing rely on the peer's probes.
  void forget_request() {
    if (is_requested()) owed_ = kNow | kLater;
  }
  void make_urgent() { owed_ |= kNow; }
  Time newest_arrived_at() const { return newest_arrived_at_; }

  /// One past the largest number that has arrived.
  wire::PacketNumber end() const { return end_; }

  /// Whether a header alone cannot acknowledge all that has arrived.
  bool has_gaps() const { return has_gaps_; }

  /// The next three are fields of a header that leaves at `departure`.
  wire::PacketNumber ack() const { return rarely(has_gaps_) ? gaps_.front().first : end_; }
  std::uint8_t marks() const { return marks_; }
  std::uint32_t ack_delay_ns(Time departure) const {
    const auto delay = static_cast<std::uint64_t>((departure - newest_arrived_at_).count());
    return std::min<std::uint64_t>(delay, wire::PacketHeader::kNoAckDelay);
  }

  /// Writes the ranges that follow the gaps, oldest first and as many as fit. Returns their bytes.
  std::size_t list_ranges(std::span<std::byte> payload) const;
  std::size_t range_count() const { return gaps_.size(); }

  void on_ack_sent() { owed_ = 0; }
  void trim() { gaps_.shrink_to_fit(); }

 private:
  /// The bits of `owed_`, which say when the peer must have an acknowledgement.
  static constexpr std::uint8_t kRequested = wire::PacketHeader::kAckRequest;
  static constexpr std::uint8_t kNow = 2;
  static constexpr std::uint8_t kLater = 4;

  /// No sender can be further ahead than its header can say.
  static constexpr std::uint32_t kMaxJump = 0xffff;

  bool is_new_out_of_order(wire::PacketNumber number) const;
  void record_among_gaps(wire::PacketNumber number, wire::PacketNumber oldest, Time arrived_at);

  wire::PacketNumber end_ = wire::kFirstNumber;
  std::uint8_t owed_ = 0;
  bool has_gaps_ = false;
  std::uint8_t marks_ = 0;
  wire::PacketNumber last_marked_ = wire::kFirstNumber;
  Time newest_arrived_at_;
  /// The missing packets that the peer still tracks, oldest first.
  std::vector<wire::NumberRange> gaps_;
};

}  // namespace rpc::detail
