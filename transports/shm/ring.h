// The two ends of a ring. Each keeps its position in private memory, so nothing that the other
// side writes can lead it outside the ring.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>
#include <utility>

#include "lib/base/bytes.h"
#include "librpc/transport.h"
#include "transports/shm/layout.h"

namespace rpc::shm {

constexpr std::uint32_t whole_lines(std::size_t bytes) {
  return static_cast<std::uint32_t>(bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

/// The lap that a slot shows once the datagram at `position` is in it.
constexpr std::uint32_t lap_of(std::uint64_t position) {
  return static_cast<std::uint32_t>(position / kSlots + 1);
}

/// How many datagrams of one size always fit a ring. Wrapping around may waste the room of one.
constexpr std::uint32_t ring_capacity(std::size_t datagram_bytes) {
  return std::min(kSlots, (kAreaBytes - kLineBytes) / whole_lines(datagram_bytes) - 1);
}

class RingWriter {
 public:
  explicit RingWriter(RingMemory& memory) : memory_(&memory) {}

  /// Publishes `head` and `body`, of under 64 KiB, as one datagram. False if there is no room.
  bool write(Bytes head, Bytes body) {
    if (unread() >= kSlots && (refresh(), unread() >= kSlots)) return false;
    Slot& slot = memory_->slots[position_ % kSlots];
    SlotHeader header{.lap = lap_of(position_),
                      .size = static_cast<std::uint16_t>(head.size() + body.size()),
                      .line = SlotHeader::kInline};
    if (body.empty() && head.size() <= slot.data.size()) {
      fill(slot, head);
    } else {
      if (!reserve(header)) return false;
      std::byte* const after_head =
          detail::copy_bytes(head, &memory_->area[header.line * kLineBytes]);
      detail::copy_bytes(body, after_head);
    }
    slot.header.store(header, std::memory_order_release);
    ++position_;
    return true;
  }

  /// Whether the reader must be woken. `RingReader::request_wakeup` exchanges the same word, so
  /// either the reader sees the datagram, or the writer sees the request.
  bool take_wakeup_request() {
    return memory_->needs_wakeup.exchange(0, std::memory_order_acq_rel) != 0;
  }

  enum class Backlog : std::uint8_t { kMoving, kStuck, kCorrupt };

  /// Checks that the oldest unread datagram is intact, and whether it was already unread at the
  /// last inspection.
  Backlog inspect() {
    refresh();
    const std::uint64_t oldest = position_ - unread();
    const bool was_waiting = oldest < std::exchange(inspected_at_, position_);
    if (unread() == 0) return Backlog::kMoving;
    const SlotHeader header = memory_->slots[oldest % kSlots].header.load();
    if (unread() > kSlots || header.lap != lap_of(oldest)) return Backlog::kCorrupt;
    return was_waiting ? Backlog::kStuck : Backlog::kMoving;
  }

 private:
  std::uint32_t unread() const { return static_cast<std::uint32_t>(position_) - read_.slots; }
  void refresh() { read_ = memory_->progress.load(std::memory_order_acquire); }

  // The cache line that the reader spins on is written last, and all at once, so that it moves
  // between the cores only once.
  static void fill(Slot& slot, Bytes data) {
    constexpr std::size_t kFirstBytes = kLineBytes - sizeof(SlotHeader);
    if (data.size() < kFirstBytes) {
      detail::copy_bytes(data, slot.data.data());
      return;
    }
    std::memcpy(&slot.data[kFirstBytes], data.data() + kFirstBytes, data.size() - kFirstBytes);
    std::memcpy(slot.data.data(), data.data(), kFirstBytes);
  }

  /// Finds room in the area for `header.size` bytes, and sets `header.line`.
  bool reserve(SlotHeader& header) {
    const std::uint32_t bytes = whole_lines(header.size);
    const std::uint32_t skipped = area_offset_ + bytes > kAreaBytes ? kAreaBytes - area_offset_ : 0;
    // One line stays free, so that a full area differs from an empty one.
    const auto fits = [&] {
      return skipped + bytes <= (read_.area_offset - area_offset_ - kLineBytes) % kAreaBytes;
    };
    if (!fits() && (refresh(), !fits())) return false;
    header.line = static_cast<std::uint16_t>((area_offset_ + skipped) % kAreaBytes / kLineBytes);
    area_offset_ = (area_offset_ + skipped + bytes) % kAreaBytes;
    return true;
  }

  RingMemory* memory_;
  std::uint64_t position_ = 0;
  std::uint32_t area_offset_ = 0;
  /// A cached copy of the reader's progress.
  Progress read_{};
  std::uint64_t inspected_at_ = 0;
};

class RingReader {
 public:
  explicit RingReader(RingMemory& memory) : memory_(&memory) {}

  /// Whether the next slot has changed. It may have been corrupted, which `read` detects.
  bool is_readable() const {
    // The prefetch makes a datagram's second cache line arrive together with its first.
    __builtin_prefetch(&next_slot().data.back());
    return next_slot().header.load(std::memory_order_relaxed).lap != lap_of(position_) - 1;
  }

  /// Reads the next datagram, which stays valid until `release`. Call only if `is_readable()`.
  /// Returns false if the slot is corrupt.
  bool read(Bytes& datagram) {
    const Slot& slot = next_slot();
    const SlotHeader header = slot.header.load(std::memory_order_acquire);
    if (header.lap != lap_of(position_)) return false;
    if (header.line == SlotHeader::kInline) {
      if (header.size > slot.data.size()) return false;
      datagram = {slot.data.data(), header.size};
    } else {
      const std::uint32_t offset = header.line * kLineBytes;
      if (offset + header.size > kAreaBytes) return false;
      datagram = {memory_->area.data() + offset, header.size};
      area_offset_ = (offset + whole_lines(header.size)) % kAreaBytes;
    }
    ++position_;
    return true;
  }

  /// Lets the writer reuse all that was read.
  void release() {
    memory_->progress.store({static_cast<std::uint32_t>(position_), area_offset_},
                            std::memory_order_release);
  }

  /// Asks to be woken for the next datagram. Returns false if one has already arrived.
  bool request_wakeup() {
    memory_->needs_wakeup.exchange(1, std::memory_order_acq_rel);
    if (!is_readable()) return true;
    cancel_wakeup();
    return false;
  }

  void cancel_wakeup() { memory_->needs_wakeup.store(0, std::memory_order_relaxed); }

 private:
  const Slot& next_slot() const { return memory_->slots[position_ % kSlots]; }

  RingMemory* memory_;
  std::uint64_t position_ = 0;
  std::uint32_t area_offset_ = 0;
};

}  // namespace rpc::shm
