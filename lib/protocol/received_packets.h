// Which packets of a session have arrived, and what the peer must be told of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "lib/base/branch.h"
#include "lib/protocol/arrival.h"
#include "lib/protocol/config.h"
#include "lib/protocol/wire.h"
#include "lib/time/arithmetic.h"

namespace rpc::detail {

/// The packet numbers from `first` to `last`, inclusive.
struct NumberRange {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

class ReceivedPackets {
 public:
  static constexpr std::size_t kMaxOlderRanges = 16;

  std::int64_t widen(std::uint32_t number) const { return wire::widen(number, newest_.last); }

  /// False for a repeat, and for a packet so late that it cannot be told from one.
  bool is_new(std::int64_t number) const {
    if (number > newest_.last) [[likely]] {
      return usually(number - newest_.last <= kMaxJump);
    }
    return fills_gap(number);
  }

  /// `number` must be new.
  void record(std::int64_t number, const wire::PacketHeader& header, const Arrival& arrival) {
    if (number == newest_.last + 1) [[likely]] {
      newest_.last = number;
    } else {
      record_out_of_order(number);
      is_urgent_ = true;
    }
    if (usually(number == newest_.last)) newest_arrived_at_ = arrival.earliest;
    if (!older_.empty()) [[unlikely]] {
      forget_below(number - header.oldest_distance);
    }
    is_requested_ |= (header.flags & wire::PacketHeader::kAckRequest) != 0;
    if (arrival.congestion_marked) [[unlikely]] {
      ++marks_;
      is_urgent_ |= !last_was_marked_;
    }
    last_was_marked_ = arrival.congestion_marked;
    lazy_ack_at_ =
        std::min(lazy_ack_at_, arrival.latest + (has_news() ? kLazyAckDelay : kLoneAckDelay));
  }

  /// Whether anything has arrived since the last acknowledgement.
  bool has_news() const { return lazy_ack_at_ != kNever; }
  /// Whether the news must go out in this pass.
  bool is_urgent() const { return is_urgent_ || is_requested_; }
  /// Whether the peer asked for it, and so will probe if it does not come.
  bool is_requested() const { return is_requested_; }
  Time lazy_ack_at() const { return lazy_ack_at_; }
  void make_urgent() { is_urgent_ = true; }

  /// Oldest first. Each is followed by a gap.
  std::span<const NumberRange> older_ranges() const { return older_; }

  /// Fills in the acknowledgement of a packet that leaves at `departure`.
  void acknowledge(wire::PacketHeader& header, Time departure, bool lists_older_ranges) {
    constexpr std::int64_t kMaxRun = std::numeric_limits<std::uint16_t>::max();
    header.ack_largest = static_cast<std::uint32_t>(newest_.last);
    header.ack_run =
        static_cast<std::uint16_t>(std::min(newest_.last - newest_.first + 1, kMaxRun));
    header.hold_ns = saturated_ns(departure - newest_arrived_at_);
    header.session_and_marks |= std::uint32_t{marks_} << wire::PacketHeader::kSessionBits;
    if (usually(older_.empty()) || lists_older_ranges)
      header.flags |= wire::PacketHeader::kAckComplete;
    is_urgent_ = is_requested_ = false;
    lazy_ack_at_ = kNever;
  }

  void trim() { older_.shrink_to_fit(); }

 private:
  /// No sender can be further ahead than its header can say.
  static constexpr std::int64_t kMaxJump = std::numeric_limits<std::uint16_t>::max();

  bool fills_gap(std::int64_t number) const;
  void record_out_of_order(std::int64_t number);
  void forget_below(std::int64_t number);

  /// Numbers start at 1, and 0 counts as received.
  NumberRange newest_;
  Time newest_arrived_at_;
  Time lazy_ack_at_ = kNever;
  bool is_urgent_ = false;
  bool is_requested_ = false;
  bool last_was_marked_ = false;
  std::uint8_t marks_ = 0;
  std::vector<NumberRange> older_;
  /// Nothing is known of lower numbers.
  std::int64_t floor_ = 0;
};

}  // namespace rpc::detail
