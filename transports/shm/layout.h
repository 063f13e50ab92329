// The memory that two endpoints share. It starts as zeros, and either side may hold anything in it
// to be a lie.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace rpc::shm {

/// Changes with anything in this file.
inline constexpr std::uint32_t kLayoutVersion = 2;

inline constexpr std::uint32_t kLineBytes = 64;
/// Processors fetch cache lines in pairs.
inline constexpr std::uint32_t kSlotBytes = 2 * kLineBytes;
inline constexpr std::uint32_t kSlots = 2048;
inline constexpr std::uint32_t kAreaBytes = 1 << 20;
inline constexpr std::uint32_t kLeases = 64;

/// Announces one datagram. The reader waits on it, and no index is shared, so a small datagram
/// moves no cache line but its own.
struct alignas(8) SlotHeader {
  static constexpr std::uint16_t kInline = 0xffff;

  /// How many times the slot has been written.
  std::uint32_t lap;
  std::uint16_t size;
  /// The line of the area at which the datagram starts, or `kInline`.
  std::uint16_t line;
};

struct alignas(kSlotBytes) Slot {
  std::atomic<SlotHeader> header;
  std::array<std::byte, kSlotBytes - sizeof(SlotHeader)> data;
};

/// What the reader has finished with. The writer looks only when it seems to have no room.
struct alignas(8) Progress {
  std::uint32_t slots;
  std::uint32_t area_offset;
};

/// The direct transfers of one direction. lease.h says what the words hold.
struct LeaseMemory {
  /// Set by a reader that the kernel does not let into the writer's process.
  alignas(kSlotBytes) std::atomic<std::uint32_t> is_unreadable;
  std::array<std::atomic<std::uint64_t>, kLeases> words;
};

/// One direction.
struct RingMemory {
  alignas(kSlotBytes) std::atomic<Progress> progress;
  /// Set by a reader that has stopped polling, and cleared by the writer that then wakes it.
  alignas(kSlotBytes) std::atomic<std::uint32_t> wants_bell;
  LeaseMemory leases;
  std::array<Slot, kSlots> slots;
  /// The datagrams that fit no slot, in order, each contiguous and on a line of its own.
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
