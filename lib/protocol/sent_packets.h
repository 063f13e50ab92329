// The packets that a session has in flight, and the rules that call one lost.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lib/base/ring.h"
#include "lib/protocol/outbox.h"
#include "lib/protocol/received_packets.h"
#include "librpc/types.h"

namespace rpc::detail {

class SentPackets {
 public:
  enum class State : std::uint8_t { kInFlight, kAcked, kLost };

  struct Packet {
    Time sent_at;
    /// How long after `sent_at` it may still have been in this host.
    std::uint32_t local_delay_ns = 0;
    /// Its frames, as positions in the Outbox.
    std::uint32_t frames_begin = 0;
    std::uint32_t frames_end = 0;
    std::uint16_t bytes = 0;
    bool asks_for_ack = false;
    State state = State::kInFlight;
  };

  struct Acked {
    std::uint32_t bytes = 0;
    std::uint32_t packets = 0;
    /// Packets that had been called lost.
    std::uint32_t spurious = 0;
    /// The highest of the newly acknowledged packets.
    std::int64_t newest_number = 0;
    Packet newest;
  };

  struct Lost {
    /// Probes count in neither, since they carry nothing to send again.
    std::uint32_t bytes = 0;
    std::uint32_t packets = 0;
    Time newest_sent_at;
  };

  std::int64_t next_number() const { return next_number_; }
  std::int64_t oldest_number() const { return next_number_ - packets_.size(); }
  std::int64_t largest_acked() const { return largest_acked_; }
  /// The packets from the oldest that is tracked to the newest.
  std::uint32_t span() const { return packets_.size(); }
  std::uint32_t bytes_in_flight() const { return bytes_in_flight_; }
  std::uint32_t packets_in_flight() const { return packets_in_flight_; }

  /// Whether a packet that asked for an acknowledgement is still unanswered.
  bool awaits_answer() const { return last_request_ > largest_acked_; }
  /// Packets in flight that no request for an acknowledgement covers.
  std::uint32_t unrequested_packets() const { return unrequested_packets_; }
  /// The bytes of the last run of such packets.
  std::uint32_t unrequested_bytes() const { return unrequested_bytes_; }

  void prefetch_next() const { __builtin_prefetch(packets_.next_place()); }

  /// Gives the packet the next number.
  void add(const Packet& packet) {
    packets_.push_back(packet);
    if (packet.asks_for_ack) {
      last_request_ = next_number_;
      unrequested_packets_ = unrequested_bytes_ = 0;
    } else {
      unrequested_bytes_ = packet.bytes + (unrequested_packets_++ != 0 ? unrequested_bytes_ : 0);
    }
    ++next_number_;
    bytes_in_flight_ += packet.bytes;
    ++packets_in_flight_;
  }

  /// Records that a packet may have been in this host until `left_at`.
  void postpone(std::uint32_t number, Time left_at);

  /// Marks a range of numbers below `next_number()`, and adds what was new to `acked`.
  void acknowledge(NumberRange range, Acked& acked) {
    for (std::int64_t number = std::max(range.first, oldest_number()); number <= range.last;
         ++number) {
      Packet& packet = at(number);
      if (packet.state == State::kInFlight) [[likely]] {
        retire(packet);
        acked.bytes += packet.bytes;
        ++acked.packets;
        if (number > acked.newest_number) {
          acked.newest_number = number;
          acked.newest = packet;
        }
        has_seen_reordering_ |= number < largest_judged_;
      } else if (packet.state == State::kLost) {
        ++acked.spurious;
      }
      packet.state = State::kAcked;
    }
  }

  /// A whole acknowledgement of the oldest `count` packets, at least one, when there are no gaps.
  Acked acknowledge_oldest(std::uint32_t count, Time now) {
    Acked acked{.packets = count,
                .newest_number = largest_acked_ + count,
                .newest = at(largest_acked_ + count)};
    for (; count != 0; --count) {
      acked.bytes += packets_.front().bytes;
      packets_.pop_front();
    }
    bytes_in_flight_ -= acked.bytes;
    packets_in_flight_ -= acked.packets;
    largest_judged_ = largest_acked_ = acked.newest_number;
    unrequested_packets_ = std::min(unrequested_packets_, packets_.size());
    latest_round_trip_ = now - acked.newest.sent_at;
    return acked;
  }

  /// Ends one acknowledgement. Only a complete one is evidence of loss.
  void finish_ack(std::int64_t largest, bool is_complete, const Acked& acked, Time now) {
    largest_acked_ = std::max(largest_acked_, largest);
    unrequested_packets_ = std::min(unrequested_packets_,
                                    static_cast<std::uint32_t>(next_number_ - 1 - largest_acked_));
    if (is_complete) largest_judged_ = std::max(largest_judged_, largest);
    if (acked.packets != 0) latest_round_trip_ = now - acked.newest.sent_at;
    if (acked.spurious != 0) [[unlikely]] {
      has_seen_reordering_ = true;
      reorder_doublings_ = std::min<std::uint8_t>(reorder_doublings_ + 1, kMaxReorderDoublings);
    }
    while (!packets_.empty() && packets_.front().state == State::kAcked) packets_.pop_front();
  }

  /// Whether `find_lost` has anything to look at.
  bool has_gaps() const { return oldest_number() <= largest_acked_; }

  /// Calls packets lost, and queues their frames again.
  Lost find_lost(Time now, Duration round_trip, Outbox& outbox);

  /// When `find_lost` may find more without another acknowledgement.
  Time loss_check_at() const { return has_gaps() ? loss_check_at_ : kNever; }

  /// The Outbox can forget the frames before this position.
  std::uint32_t first_needed_frame(const Outbox& outbox) {
    return packets_.empty() ? outbox.cursor() : packets_.front().frames_begin;
  }

  void trim();

 private:
  static constexpr std::int64_t kReorderPackets = 3;
  static constexpr std::uint8_t kMaxReorderDoublings = 4;

  Packet& at(std::int64_t number) { return packets_[static_cast<std::uint32_t>(number)]; }

  void retire(const Packet& packet) {
    bytes_in_flight_ -= packet.bytes;
    --packets_in_flight_;
  }

  /// Positions are the low bits of packet numbers.
  Ring<Packet> packets_{1};
  std::int64_t next_number_ = 1;
  std::int64_t largest_acked_ = 0;
  std::int64_t largest_judged_ = 0;
  std::int64_t last_request_ = 0;
  std::uint32_t bytes_in_flight_ = 0;
  std::uint32_t unrequested_packets_ = 0;
  std::uint32_t packets_in_flight_ = 0;
  std::uint32_t unrequested_bytes_ = 0;
  Duration latest_round_trip_{};
  Time loss_check_at_ = kNever;
  bool has_seen_reordering_ = false;
  std::uint8_t reorder_doublings_ = 0;
};

}  // namespace rpc::detail
