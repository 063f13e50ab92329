// One congestion window for all the links to a peer.
#pragma once

#include <algorithm>
#include <cstdint>

#include "librpc/types.h"

namespace rpc::detail {

/// Each link's own controller allows it a packet or more, so thousands of links would overrun any
/// path. This bounds their sum, with slow start, additive increase and halving on loss, as in
/// RFC 9002. It never exceeds the peer's receive window.
class SharedWindow {
 public:
  /// Takes the peer's limits from a link that has opened.
  void configure(std::uint32_t window_bytes, std::uint32_t window_packets,
                 std::uint32_t datagram_bytes) {
    if (max_bytes_ == 0) bytes_ = kInitialDatagrams * datagram_bytes;
    max_bytes_ = window_bytes;
    datagram_bytes_ = datagram_bytes;
    packet_cost_ = std::max(window_bytes / window_packets, datagram_bytes / 4);
    bytes_ = std::min(bytes_, max_bytes_);
  }

  /// Queues hold only so many packets, so a small one counts for more than its bytes. Some hold
  /// many more small ones than they promise, so it counts in full only after a loss.
  std::uint32_t cost_of(std::uint32_t bytes, std::uint32_t packets) const {
    return std::max(bytes, packets * (has_lost() ? packet_cost_ : kLeastPacketCost));
  }

  bool has_room() const { return used_ < limit(); }

  /// For a window with room. It is at least a few datagrams, so that turns do not dwindle to one.
  std::uint32_t room() const {
    return std::max<std::uint32_t>(limit() - used_,
                                   std::min(kLeastDatagrams / 2 * datagram_bytes_, limit() / 4));
  }

  /// Takes the window of a link that has more to send than it may. All links see the same path, so
  /// together they should take no more of it than one would.
  void follow(std::uint32_t link_window_bytes, Time now) {
    link_window_bytes_ = link_window_bytes;
    followed_at_ = now;
  }

  /// A link's part of the window has changed.
  void update(std::uint32_t old_cost, std::uint32_t new_cost) {
    used_ = used_ + new_cost - old_cost;
  }

  /// For an acknowledgement that came while links were waiting for room.
  void grow(std::uint32_t acked_cost, Time now) {
    const std::uint64_t step =
        has_lost()
            ? std::max<std::uint64_t>(std::uint64_t{acked_cost} * datagram_bytes_ / bytes_, 1)
            : acked_cost;
    bytes_ = static_cast<std::uint32_t>(std::min<std::uint64_t>(bytes_ + step, max_bytes_));
    // The link that was followed may have finished.
    if (now - followed_at_ > 64 * recent_rtt_) link_window_bytes_ = ~0U;
  }

  /// Cuts once in a round trip: a packet sent before the last cut says nothing of its effect.
  void on_loss(Time sent_at, Time now) {
    if (sent_at < cut_at_) return;
    cut_at_ = now;
    bytes_ = std::min(std::max(bytes_ / 2, kLeastDatagrams * datagram_bytes_), max_bytes_);
  }

  bool is_congested(Time now) const {
    return has_lost() && now - cut_at_ < std::chrono::seconds(1);
  }

  /// A link that seldom sends has an old round trip, and would probe behind its siblings' queue.
  void add_rtt_sample(Duration rtt) { recent_rtt_ = std::max(rtt, recent_rtt_ - recent_rtt_ / 8); }
  Duration probe_timeout() const { return 2 * recent_rtt_; }

 private:
  static constexpr std::uint32_t kInitialDatagrams = 128;
  static constexpr std::uint32_t kLeastDatagrams = 16;
  static constexpr std::uint32_t kLeastPacketCost = 256;

  std::uint32_t limit() const { return std::min(bytes_, link_window_bytes_); }
  bool has_lost() const { return cut_at_ != Time(); }

  std::uint64_t used_ = 0;
  std::uint32_t bytes_ = 0;
  std::uint32_t link_window_bytes_ = ~0U;
  std::uint32_t max_bytes_ = 0;
  std::uint32_t datagram_bytes_ = 0;
  std::uint32_t packet_cost_ = 0;
  Time followed_at_;
  Time cut_at_;
  Duration recent_rtt_{};
};

}  // namespace rpc::detail
