// The datagrams that an endpoint has built and its transport has not yet taken.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "lib/memory/access.h"
#include "lib/memory/payload.h"
#include "lib/protocol/config.h"
#include "lib/protocol/wire.h"
#include "librpc/stats.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// Fills one datagram. The caller checks `room()` first.
class PacketWriter {
 public:
  PacketWriter(std::byte* begin, std::uint32_t capacity)
      : begin_(begin), next_(begin), end_(begin + capacity) {}

  std::size_t room() const { return end_ - next_; }
  std::size_t size() const { return next_ - begin_ + body_bytes_; }

  /// Leaves room for the packet's header, which `header` fills in last.
  void skip_header() { next_ += sizeof(wire::PacketHeader); }
  wire::PacketHeader& header(const wire::PacketHeader& initial) const {
    return *::new (begin_) wire::PacketHeader(initial);
  }

  template <typename T>
  void put(const T& value) {
    wire::store(next_, value);
    next_ += sizeof(T);
  }

  void put_bytes(const std::byte* bytes, std::size_t size) {
    std::memcpy(next_, bytes, size);
    next_ += size;
  }

  /// These two may write a little past the payload, which every datagram of the queue has room for.
  void put_frame(const wire::FrameHeader& header, const Payload::Small& payload) {
    const std::size_t size = sizeof(header) + header.size;
    wire::store(next_, header);
    wire::store(next_ + sizeof(header), payload);
    next_ += size;
  }
  void put_payload(const Payload& payload) {
    payload.copy_to(next_);
    next_ += payload.size();
  }

  void pad_to(std::size_t size) { next_ = std::fill_n(next_, size - this->size(), std::byte{0}); }

 private:
  friend class TxQueue;

  std::byte* begin_;
  std::byte* next_;
  std::byte* end_;
  std::size_t body_bytes_ = 0;
};

/// Holds one batch for the sessions, and apart from that the replies to strangers, so that neither
/// can crowd out the other.
class TxQueue {
 public:
  static constexpr std::uint32_t kNoSession = ~std::uint32_t{0};

  /// Which numbered packet a datagram is.
  struct Origin {
    std::uint32_t session;
    std::uint32_t number;
  };

  TxQueue(const Config& config, Counters& counters);

  /// Whether a session may add a datagram.
  bool has_room() const { return next_ < limit_; }

  /// Starts a datagram. It joins the queue only with `commit`.
  PacketWriter begin(std::uint32_t capacity) { return {next_head_, capacity}; }

  /// Ends the datagram with part of a block, which is not copied here.
  void attach(PacketWriter& writer, Block* block, Bytes body, bool zero_copy) {
    next_->body = body;
    next_->hold = Access::hold(block);
    next_->zero_copy = zero_copy;
    has_bodies_ = true;
    writer.body_bytes_ = body.size();
    writer.end_ = writer.next_;
  }

  void commit(const PacketWriter& writer, const Route& route, Origin origin = {kNoSession, 0}) {
    if (models_link_ && !survives_link(writer.size())) return;
    TxPacket& packet = *next_++;
    *next_origin_++ = origin;
    packet.route = route;
    packet.head = {writer.begin_, writer.next_};
    bytes_ += writer.size();
    next_head_ = writer.begin_ + ((packet.head.size() + kAlignment - 1) & ~(kAlignment - 1));
  }

  /// Queues a reply that no session will repeat, padded to `size`. If there is no room the peer
  /// will ask again.
  void reply(Bytes message, std::size_t size, const Route& route);

  /// Starts a round of sending at `now`.
  void set_time(Time now) { link_free_at_ = std::clamp(link_free_at_, now, now + kMaxBacklog); }

  /// When the next datagram will reach the wire: after those before it, if the link has a speed.
  Time departure() const { return link_free_at_; }

  bool empty() const { return next_ == unsent_; }
  std::span<const TxPacket> unsent() const { return {unsent_, next_}; }
  std::span<const Origin> unsent_origins() const {
    return {next_origin_ - unsent().size(), next_origin_};
  }

  /// Each removes datagrams from the front, and returns their bytes.
  std::size_t pop(std::size_t count);
  std::size_t pop_all() {
    if (has_bodies_) [[unlikely]] {
      return pop(unsent().size());
    }
    restart();
    return std::exchange(bytes_, 0);
  }

 private:
  static constexpr std::size_t kAlignment = 64;
  static_assert(sizeof(Payload::Small) <= kAlignment);
  static constexpr std::size_t kMaxReplies = 64;
  /// Bounds the error when the link is faster than it says.
  static constexpr Duration kMaxBacklog = std::chrono::milliseconds(2);

  void restart() {
    next_ = unsent_ = packets_.data();
    limit_ = next_ + batch_;
    next_origin_ = origins_.data();
    next_head_ = heads_.get();
  }

  /// Charges a datagram to the link, and returns false if `drop_prob` takes it.
  bool survives_link(std::size_t bytes) {
    const auto wire_bytes =
        static_cast<double>(static_cast<std::uint32_t>(bytes) + wire_overhead_bytes_);
    link_free_at_ += Duration(static_cast<std::int64_t>(wire_bytes * ns_per_byte_));
    return drop_threshold_ == 0 || survives_draw();
  }

  bool survives_draw();

  std::size_t batch_;
  std::vector<TxPacket> packets_;
  std::vector<Origin> origins_;
  std::unique_ptr<std::byte[]> heads_;
  TxPacket* unsent_ = nullptr;
  TxPacket* next_ = nullptr;
  /// Each reply moves it on by one.
  TxPacket* limit_ = nullptr;
  Origin* next_origin_ = nullptr;
  std::byte* next_head_ = nullptr;
  std::size_t bytes_ = 0;
  bool has_bodies_ = false;

  /// Whether the link has a speed or injected loss.
  bool models_link_;
  Time link_free_at_;
  double ns_per_byte_;
  std::uint32_t wire_overhead_bytes_;

  std::uint64_t drop_threshold_;
  Counters& counters_;
  std::mt19937 random_;
};

}  // namespace rpc::detail
