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

/// A ring in which packets are built back to back, each with room for its header, so that the
/// transport can send them in place. Packets never move: when a full ring is replaced by a larger
/// one, the old ring is kept until its packets are done with.
class SendBuffer {
 public:
  /// Packets are filled up to `bytes`, though a single write may be larger.
  void set_packing_bytes(std::uint16_t bytes) { packing_bytes_ = bytes; }

  /// Whether the newest packet is still open, and can take `size` more bytes.
  bool has_room(std::size_t size) const {
    return reinterpret_cast<std::uintptr_t>(write_) + size <= limit_;
  }

  /// Extends the open packet. Requires `has_room(size)`, or a preceding `open(size)`.
  std::byte* append(std::size_t size) { return std::exchange(write_, write_ + size); }

  /// Whether `open(size)` can do without wrapping around or growing.
  bool can_open(std::size_t size) const {
    return size + reserve_bytes_ <= static_cast<std::size_t>(free_end_ - write_);
  }

  /// Queues a new packet with room for at least `size` bytes. `oldest_sent()` gives the oldest
  /// packet that was popped and is still needed, or null.
  template <typename OldestSent>
  void open(std::size_t size, OldestSent oldest_sent) {
    std::byte* const previous_end = write_;
    if (rarely(!can_open(size))) make_room(size, oldest_sent());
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

  /// Returns to the start of the ring, so that a link with one packet at a time never has to wrap
  /// around. Requires that no packet is queued or in flight.
  void rewind() {
    write_ = begin_;
    if (rarely(has_replaced_)) free_replaced();
  }

  /// Prefetches enough for a header and a small message.
  void prefetch_next() const { prefetch(write_, 128); }

  bool empty() const { return back_ == nullptr; }
  std::uint64_t size() const { return opened_ - popped_; }

  /// Returns the oldest queued packet, including the room for its header, and closes it to appends.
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

  /// Walks the queued packets from the front, and leaves them queued.
  class Cursor {
   public:
    /// There must be another packet.
    std::span<std::byte> next() {
      const auto entry = load<Entry>(next_);
      return {std::exchange(next_, entry.next), entry.end};
    }

   private:
    friend class SendBuffer;
    std::byte* next_ = nullptr;
  };

  /// The buffer must not be empty, and must not change until the cursor is given to `pop_until`.
  Cursor begin() {
    // The newest packet has no Entry yet, since it may still grow.
    store(back_, Entry{nullptr, write_});
    Cursor cursor;
    cursor.next_ = front_;
    return cursor;
  }

  /// Takes the `count` packets that the cursor has passed off the queue.
  void pop_until(Cursor cursor, std::uint32_t count) {
    popped_ += count;
    front_ = cursor.next_;
    if (front_ != nullptr) return;
    back_ = nullptr;
    limit_ = 0;
  }

  /// Identifies the newest packet, for `was_popped`.
  std::uint64_t position() const { return opened_; }
  std::uint64_t popped() const { return popped_; }
  bool was_popped(std::uint64_t position) const { return position <= popped_; }

  std::uint32_t capacity() const { return storage_ != nullptr ? storage_->size : 0; }

  /// Frees the memory. Requires that no packet is queued or in flight.
  void trim();

  /// Like `trim`, but only for a large ring that has existed for a while. Otherwise a link that is
  /// never idle would keep the memory of its largest burst.
  void trim_if_oversized(Time now) {
    if (is_large_) trim_if_old(now);
  }

 private:
  /// The queue's node, which a queued packet stores in the room for its header.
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
  void free_replaced();
  void grow(std::size_t size);
  void trim_if_old(Time now);

  std::byte* write_ = nullptr;
  /// The address up to which the open packet may be filled, or 0 if none is open.
  std::uintptr_t limit_ = 0;
  /// The ring is known to be free from `write_` up to here.
  std::byte* free_end_ = nullptr;
  std::byte* begin_ = nullptr;
  std::byte* front_ = nullptr;
  std::byte* back_ = nullptr;
  std::uint64_t opened_ = 0;
  std::uint64_t popped_ = 0;
  std::uint16_t packing_bytes_ = 0;
  /// These two are cached here, since reading `storage_` would cost a cache miss.
  bool is_large_ = false;
  bool has_replaced_ = false;
  /// The size to which a packet is filled: `packing_bytes_`, or less while the ring is small, but
  /// at least a header.
  std::uint32_t reserve_bytes_ = sizeof(wire::PacketHeader);
  std::unique_ptr<Storage> storage_;
};

}  // namespace rpc::detail
