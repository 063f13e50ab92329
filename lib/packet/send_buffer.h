// The bytes of a link's packets, from being written until they are acknowledged or lost.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "lib/base/assert.h"
#include "lib/base/bytes.h"
#include "lib/base/prefetch.h"
#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// A ring in which packets are built end to end, each with room for its header, so that the
/// transport can send them from where they were written. A packet never moves: a full ring is
/// replaced by a larger one, and is kept for the packets that are still in it.
class SendBuffer {
 public:
  /// Packets are filled up to `bytes`, though a single write may be larger.
  void set_packing_bytes(std::uint16_t bytes) { packing_bytes_ = bytes; }

  /// Whether the newest packet is still open, and can take `size` more bytes.
  bool has_room(std::size_t size) const {
    return reinterpret_cast<std::uintptr_t>(write_) + size <= limit_;
  }

  /// Adds to the open packet, which must have room or have been opened for this.
  std::byte* append(std::size_t size) { return std::exchange(write_, write_ + size); }

  /// Queues a new packet with room for at least `size` bytes. `oldest_sent()` gives the oldest
  /// packet that was popped and is still needed, or null.
  template <typename OldestSent>
  void open(std::size_t size, OldestSent oldest_sent) {
    std::byte* const previous_end = write_;
    if (rarely(size + reserve_bytes_ > static_cast<std::size_t>(free_end_ - write_))) {
      make_room(size, oldest_sent());
    }
    if (back_ != nullptr) {
      store(back_, Entry{write_, previous_end});
    } else {
      front_ = write_;
    }
    back_ = write_;
    limit_ = reinterpret_cast<std::uintptr_t>(write_) + reserve_bytes_;
    write_ += sizeof(wire::PacketHeader);
    ++opened_;
  }

  /// Enough for a header and a small message.
  void prefetch_next() const { prefetch(write_, 128); }

  bool empty() const { return back_ == nullptr; }
  std::uint64_t size() const { return opened_ - popped_; }

  /// The oldest queued packet, with the room for its header. Nothing more is added to it.
  std::span<std::byte> front() {
    RPC_ASSERT(!empty());
    if (front_ != back_) return {front_, load<Entry>(front_).end};
    limit_ = 0;
    return {front_, write_};
  }

  /// Takes `front()` off the queue, after which its header may be written.
  void pop() {
    if (front_ == back_) {
      back_ = nullptr;
    } else {
      front_ = load<Entry>(front_).next;
    }
    ++popped_;
  }

  /// Names the newest packet, for `was_popped`.
  std::uint64_t position() const { return opened_; }
  std::uint64_t popped() const { return popped_; }
  bool was_popped(std::uint64_t position) const { return position <= popped_; }

  std::uint32_t capacity() const { return storage_ != nullptr ? storage_->size : 0; }

  /// Frees the memory. No packet may be needed any more.
  void trim();

  /// The same for a large ring that has lasted a while. If it is still needed it soon grows again,
  /// and otherwise a link that is never idle would keep the memory of its largest burst.
  void trim_if_oversized(Time now) {
    if (is_large_) trim_if_old(now);
  }

 private:
  /// A queued packet keeps this where its header will be.
  struct Entry {
    std::byte* next;
    std::byte* end;
  };
  static_assert(sizeof(Entry) <= sizeof(wire::PacketHeader));

  struct Storage {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t size = 0;
    std::unique_ptr<Storage> replaced;
    Time keep_until = kNever;
  };

  void make_room(std::size_t size, const std::byte* oldest);
  void grow(std::size_t size);
  void trim_if_old(Time now);

  std::byte* write_ = nullptr;
  /// The address up to which the open packet may be filled, or 0 if none is open.
  std::uintptr_t limit_ = 0;
  /// The ring is known to be free from `write_` up to here.
  std::byte* free_end_ = nullptr;
  std::byte* front_ = nullptr;
  std::byte* back_ = nullptr;
  std::uint64_t opened_ = 0;
  std::uint64_t popped_ = 0;
  std::uint16_t packing_bytes_ = 0;
  /// Here, since reading `storage_` would cost each timer of a cold link a cache miss.
  bool is_large_ = false;
  /// What a packet is filled to: `packing_bytes_`, or less while the ring is small. It is never
  /// less than a header.
  std::uint32_t reserve_bytes_ = sizeof(wire::PacketHeader);
  std::unique_ptr<Storage> storage_;
};

}  // namespace rpc::detail
