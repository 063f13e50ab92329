// Which of a link's data packets have arrived, and what the peer must be told of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "lib/base/branch.h"
#include "lib/packet/wire.h"
#include "lib/time/arithmetic.h"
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

  /// The packet must be new. Returns whether it calls for an acknowledgement in this pass.
  bool record(const wire::PacketHeader& header, Time arrived_at) {
    const bool is_in_order = usually(header.number == end_);
    if (is_in_order && usually(!has_gaps_)) {
      ++end_;
      newest_arrived_at_ = arrived_at;
    } else {
      record_among_gaps(header.number, header.oldest(), arrived_at);
    }
    if ((header.flags & wire::PacketHeader::kAckRequest) != 0) {
      is_requested_ = true;
      return true;
    }
    return !is_in_order;
  }

  /// Counts a CE mark, and returns whether it starts a run of them, which the peer should hear now.
  bool record_mark(wire::PacketNumber number) {
    ++marks_;
    return std::exchange(last_marked_, number) != number - 1;
  }

  /// Whether anything has arrived since the last acknowledgement.
  bool has_news() const { return end_ != reported_end_ || is_urgent_; }
  /// Whether the news must go out in this pass.
  bool is_urgent() const { return is_urgent_ || is_requested_; }
  /// Whether the peer asked for it, and so will probe if it does not come.
  bool is_requested() const { return is_requested_; }
  void make_urgent() { is_urgent_ = true; }
  Time newest_arrived_at() const { return newest_arrived_at_; }

  /// Whether a header alone cannot acknowledge all that has arrived.
  bool has_gaps() const { return has_gaps_; }

  /// The next three are fields of a header that leaves at `departure`.
  wire::PacketNumber ack() const { return rarely(has_gaps_) ? gaps_.front().first : end_; }
  std::uint8_t marks() const { return marks_; }
  std::uint32_t ack_delay_ns(Time departure) const {
    return saturated_ns(departure - newest_arrived_at_);
  }

  /// Writes the ranges that follow the gaps, oldest first and as many as fit. Returns their bytes.
  std::size_t list_ranges(std::span<std::byte> payload) const;
  std::size_t range_count() const { return gaps_.size(); }

  void on_ack_sent() {
    reported_end_ = end_;
    is_urgent_ = is_requested_ = false;
  }
  void trim() { gaps_.shrink_to_fit(); }

 private:
  /// No sender can be further ahead than its header can say.
  static constexpr std::uint32_t kMaxJump = 0xffff;

  bool is_new_out_of_order(wire::PacketNumber number) const;
  void record_among_gaps(wire::PacketNumber number, wire::PacketNumber oldest, Time arrived_at);

  /// One past the largest number that has arrived.
  wire::PacketNumber end_ = wire::kFirstNumber;
  wire::PacketNumber reported_end_ = wire::kFirstNumber;
  bool is_urgent_ = false;
  bool is_requested_ = false;
  bool has_gaps_ = false;
  std::uint8_t marks_ = 0;
  wire::PacketNumber last_marked_ = wire::kFirstNumber;
  Time newest_arrived_at_;
  /// The missing packets that the peer still tracks, oldest first.
  std::vector<wire::NumberRange> gaps_;
};

}  // namespace rpc::detail
