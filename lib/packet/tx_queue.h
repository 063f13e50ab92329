// The datagrams that an endpoint has built and its transport has not yet taken.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "lib/base/assert.h"
#include "lib/base/branch.h"
#include "lib/memory/access.h"
#include "lib/packet/link_config.h"
#include "lib/packet/packet_protection.h"
#include "lib/packet/slow_sends.h"
#include "lib/time/arithmetic.h"
#include "lib/time/loop_clock.h"
#include "librpc/stats.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// Holds one batch of the links' datagrams. Those added by `reply` have a separate allowance, so
/// that neither kind can crowd out the other.
class TxQueue {
 public:
  enum class Taken : std::uint8_t { kNone, kSome, kAll };

  TxQueue(const LinkConfig& config, Transport& transport, LoopClock& clock, Counters& counters);

  bool empty() const { return count_ == 0; }
  std::size_t size() const { return count_; }

  const TxPacket& before_newest(std::size_t places) const { return packets_[count_ - 1 - places]; }

  /// Whether a link may add a datagram.
  bool has_room() const { return count_ < limit_; }

  /// Memory for the head of the next datagram, or of the one `ahead` places after it.
  std::byte* scratch(std::size_t ahead = 0) const { return scratch_of(count_ + ahead); }

  /// `head` must stay in place until the next `send` returns.
  void add(const Route& route, Bytes head) {
    if (rarely(models_wire_) && !apply_wire_model(head.size())) return;
    push(route, head);
  }

  /// Adds `head` followed by a body, which `hold` keeps alive.
  void add(const Route& route, Bytes head, Bytes body, const BodyHold& hold, bool zero_copy) {
    if (rarely(models_wire_) && !apply_wire_model(head.size() + body.size())) return;
    set_body(push(route, head), body, hold, zero_copy);
    bytes_ += body.size();
    needs_cleanup_ = true;
  }

  /// The entries in which a link may continue a run that it began with `add`. It then calls
  /// `add_filled`, and `add_to_backlog` for each. There are none if loss is injected, which `add`
  /// does.
  std::span<TxPacket> free_entries() const {
    return {&packets_[count_], drop_threshold_ == 0 ? limit_ - count_ : 0};
  }
  void add_filled(std::size_t count, std::size_t bytes) {
    count_ += count;
    bytes_ += bytes;
  }
  static void set_body(TxPacket& packet, Bytes body, const BodyHold& hold, bool zero_copy) {
    packet.body = body;
    Access::copy_hold(hold, packet.hold);
    packet.zero_copy = zero_copy;
  }

  bool models_wire() const { return models_wire_; }
  void add_to_backlog(std::size_t bytes) {
    const auto wire_bytes = static_cast<double>(bytes + wire_overhead_bytes_);
    backlog_ns_ =
        saturated_ns(Duration(backlog_ns_ + static_cast<std::int64_t>(wire_bytes * ns_per_byte_)));
  }

  /// Queues a copy of `message`, padded to `size`.
  void add_copy(const Route& route, Bytes message, std::size_t size);

  /// Like `add_copy`, but uses the allowance for replies. If that is used up, the reply is dropped
  /// and the peer has to retry.
  void reply(const Route& route, Bytes message, std::size_t size);

  /// Replaces the datagrams from `first` on with sealed copies. The plaintext is left intact for
  /// retransmission.
  void seal_from(std::size_t first, PacketProtection& protection);

  /// Splits the datagrams from `first` on that exceed `limit_bytes`. Pieces that do not fit this
  /// batch start the next one.
  void cut_from(std::size_t first, std::uint32_t limit_bytes);

  /// Must be called before the links add a batch.
  void start_batch() {
    if (rarely(models_wire_)) drain_wire();
  }

  /// The estimated time that the next datagram will queue at the network interface. 0 if its
  /// speed is unknown.
  std::uint32_t backlog_ns() const { return backlog_ns_; }

  /// Offers the datagrams to the transport.
  Taken send() {
    const Time built_at = clock_.now();
    const std::size_t taken = transport_.send({packets_.get(), count_}, built_at);
    const Time now = clock_.refresh();
    Counters& counters = counters_;
    counters.packets_sent += taken;
    if (rarely(taken != count_) || rarely(needs_cleanup_))
      return clean_up_after_send(taken, built_at);
    counters.bytes_sent += std::exchange(bytes_, 0);
    count_ = 0;
    if (rarely(now - built_at > kPromptSend)) slow_sends_.add(built_at, now);
    return Taken::kAll;
  }

  const SlowSends& slow_sends() const { return slow_sends_; }

  /// Since when the transport has refused every datagram, or `kNever`.
  Time refusing_since() const { return refusing_since_; }

  /// Whether the transport has refused datagrams for long enough to explain a peer's silence.
  bool is_stalled(Time now) const { return refusing_since_ <= now - peer_timeout_ / 2; }

 private:
  static constexpr std::size_t kMaxReplies = 64;
  /// A `send` that takes longer was a system call, or was interrupted.
  static constexpr Duration kPromptSend = std::chrono::microseconds(2);
  /// Bounds the estimate's error when the interface is faster than its reported speed.
  static constexpr Duration kMaxBacklog = std::chrono::milliseconds(2);

  std::byte* scratch_of(std::size_t index) const { return &scratch_[index * scratch_stride_]; }

  TxPacket& push(const Route& route, Bytes head) {
    RPC_ASSERT(count_ <= batch_ + kMaxReplies);
    TxPacket& packet = packets_[count_++];
    bytes_ += head.size();
    packet.head = head;
    packet.route = route;
    return packet;
  }

  /// Adds a datagram to the estimated backlog. Returns false if `drop_prob` drops it.
  bool apply_wire_model(std::size_t bytes);
  void drain_wire();
  void take_overflow();
  Taken clean_up_after_send(std::size_t taken, Time built_at);

  Transport& transport_;
  LoopClock& clock_;
  Counters& counters_;
  const std::size_t batch_;
  std::unique_ptr<TxPacket[]> packets_;
  std::size_t count_ = 0;
  /// The batch size, plus one for each queued reply.
  std::size_t limit_;
  std::size_t bytes_ = 0;
  /// Whether there are bodies, replies, pieces or refused datagrams, which the fast path of `send`
  /// does not clear.
  bool needs_cleanup_ = false;
  /// Whether the network interface's speed is known, or loss is injected.
  bool models_wire_;
  std::uint32_t backlog_ns_ = 0;
  /// When `backlog_ns_` was last brought up to date.
  Time backlog_at_;
  Time refusing_since_ = kNever;
  /// When the datagrams that were refused were built.
  Time refused_built_at_ = kNever;
  SlowSends slow_sends_;
  std::deque<std::pair<Route, std::vector<std::byte>>> overflow_;
  std::uint32_t datagrams_cut_ = 0;

  std::size_t scratch_stride_;
  std::unique_ptr<std::byte[]> scratch_;
  Duration peer_timeout_;
  double ns_per_byte_;
  std::uint32_t wire_overhead_bytes_;
  std::uint64_t drop_threshold_;
  std::mt19937 random_;
};

}  // namespace rpc::detail
