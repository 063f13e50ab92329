// One congestion window for all the links to a peer.
#pragma once

#include <algorithm>
#include <cstdint>

#include "librpc/types.h"

namespace rpc::detail {

/// Each link's controller allows at least one packet, so thousands of links would overrun any path.
/// This window bounds their sum, with slow start, additive increase and halving on loss, as in RFC
/// 9002. It never exceeds the peer's receive window.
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

  /// Some queues are limited in packets, so a small packet is charged more than its size. Many hold
  /// far more small packets than advertised, so the full charge applies only after a loss.
  std::uint32_t cost_of(std::uint32_t bytes, std::uint32_t packets) const {
    return std::max(bytes, packets * (has_lost() ? packet_cost_ : kMinPacketCost));
  }

  bool has_room() const { return used_ < limit(); }

  /// Requires `has_room()`. Returns at least a few datagrams, so that batches do not shrink to one.
  std::uint32_t room() const {
    return std::max<std::uint32_t>(limit() - used_,
                                   std::min(kMinDatagrams / 2 * datagram_bytes_, limit() / 4));
  }

  /// Caps the shared window at the congestion window of a link that is window-limited. The links
  /// share a path, so together they should use no more of it than one would.
  void follow(std::uint32_t link_window_bytes, Time now) {
    link_window_bytes_ = link_window_bytes;
    followed_at_ = now;
  }

  /// Replaces one link's share of the window.
  void update(std::uint32_t old_cost, std::uint32_t new_cost) {
    used_ = used_ + new_cost - old_cost;
  }

  /// Grows the window, for an acknowledgement that arrived while links were waiting for room.
  void grow(std::uint32_t acked_cost, Time now) {
    const std::uint64_t step =
        has_lost()
            ? std::max<std::uint64_t>(std::uint64_t{acked_cost} * datagram_bytes_ / bytes_, 1)
            : acked_cost;
    bytes_ = static_cast<std::uint32_t>(std::min<std::uint64_t>(bytes_ + step, max_bytes_));
    // The cap expires, since the link that set it may have finished sending.
    if (now - followed_at_ > 64 * recent_rtt_) link_window_bytes_ = ~0U;
  }

  /// Halves the window at most once per RTT, by ignoring packets sent before the last reduction.
  void on_loss(Time sent_at, Time now) {
    if (sent_at < cut_at_) return;
    cut_at_ = now;
    bytes_ = std::min(std::max(bytes_ / 2, kMinDatagrams * datagram_bytes_), max_bytes_);
  }

  bool is_congested(Time now) const {
    return has_lost() && now - cut_at_ < std::chrono::seconds(1);
  }

  /// The links share an RTT estimate. One that seldom sends has a stale RTT of its own, and would
  /// probe too early when the others have built a queue.
  void add_rtt_sample(Duration rtt) { recent_rtt_ = std::max(rtt, recent_rtt_ - recent_rtt_ / 8); }
  Duration probe_timeout() const { return 2 * recent_rtt_; }

 private:
  static constexpr std::uint32_t kInitialDatagrams = 128;
  static constexpr std::uint32_t kMinDatagrams = 16;
  static constexpr std::uint32_t kMinPacketCost = 256;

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
