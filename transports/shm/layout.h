// The layout of the memory that two endpoints share. It starts as zeros, and each side must treat
// its contents as untrusted.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace rpc::shm {

/// Increment this with any change to the layout, or to offer.h.
inline constexpr std::uint32_t kLayoutVersion = 4;

inline constexpr std::uint32_t kLineBytes = 64;
/// Processors fetch cache lines in pairs.
inline constexpr std::uint32_t kSlotBytes = 2 * kLineBytes;
inline constexpr std::uint32_t kSlots = 2048;
inline constexpr std::uint32_t kAreaBytes = 1 << 20;
inline constexpr std::uint32_t kLeases = 64;

/// Publishes one datagram. The reader polls this header rather than a shared index, so a small
/// datagram moves only its own cache line between cores.
struct alignas(8) SlotHeader {
  static constexpr std::uint16_t kInline = 0xffff;

  /// How many times the slot has been written.
  std::uint32_t lap;
  std::uint16_t size;
  /// The cache line of `RingMemory::area` at which the datagram starts, or `kInline`.
  std::uint16_t line;
};

struct alignas(kSlotBytes) Slot {
  std::atomic<SlotHeader> header;
  std::array<std::byte, kSlotBytes - sizeof(SlotHeader)> data;
};

/// How far the reader has consumed. The writer loads it only when the ring seems full.
struct alignas(8) Progress {
  std::uint32_t slots;
  std::uint32_t area_offset;
};

/// The reader's invitation to write the end of one offer. See invitation.h.
struct InvitationMemory {
  /// The word of a lease that has the generation of the transfer's own lease.
  alignas(kSlotBytes) std::atomic<std::uint64_t> lease;
  /// The reader's process, and two addresses in it.
  std::atomic<std::int32_t> process;
  std::atomic<std::uint64_t> destination_end;
  std::atomic<std::uint64_t> receipt;
  /// The bytes before `destination_end` that the reader has not begun to copy.
  std::atomic<std::uint64_t> unread_bytes;
};

/// The direct transfers of one direction. lease.h says what the words hold.
struct LeaseMemory {
  /// Set by a reader that the kernel does not allow to read the writer's process.
  alignas(kSlotBytes) std::atomic<std::uint32_t> is_unreadable;
  std::array<std::atomic<std::uint64_t>, kLeases> words;
  InvitationMemory invitation;
};

/// One direction.
struct RingMemory {
  alignas(kSlotBytes) std::atomic<Progress> progress;
  /// Set by a reader that has stopped polling, and cleared by the writer that then wakes it.
  alignas(kSlotBytes) std::atomic<std::uint32_t> needs_wakeup;
  LeaseMemory leases;
  std::array<Slot, kSlots> slots;
  /// Holds the datagrams that do not fit a slot, in order, each contiguous and cache-line aligned.
  std::array<std::byte, kAreaBytes> area;
};

struct SegmentMemory {
  RingMemory to_listener;
  RingMemory to_dialer;
};

static_assert(std::atomic<SlotHeader>::is_always_lock_free &&
              std::atomic<Progress>::is_always_lock_free);
static_assert(kAreaBytes / kLineBytes <= SlotHeader::kInline);

}  // namespace rpc::shm
