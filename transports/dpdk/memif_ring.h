// The shared memory of one direction of a memif link.
#pragma once

#include <rte_config.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "lib/base/bytes.h"
#include "lib/base/prefetch.h"

namespace rpc::dpdk {

/// A view of one ring, as version 2 of the memif protocol lays it out.
class MemifRing {
 public:
  /// What the handshake says of a ring.
  struct Place {
    std::uint32_t offset = 0;
    std::uint8_t log2_size = 0;
    bool is_to_server = false;
  };

  /// Returns nothing unless the ring and its buffers lie within `region`, the link's first, and the
  /// buffers follow each other in the order of the slots.
  static std::optional<MemifRing> in(std::span<std::byte> region, Place place) {
    constexpr int kMaxLog2Size = 14;
    if (place.log2_size == 0 || place.log2_size > kMaxLog2Size ||
        place.offset % detail::kCacheLineBytes != 0 ||
        place.offset + kDescriptorsAt + (kDescriptorBytes << place.log2_size) > region.size()) {
      return std::nullopt;
    }
    const MemifRing ring(region.data(), place);
    return ring.has_consecutive_buffers(region.size()) ? std::optional(ring) : std::nullopt;
  }

  /// The number of slots that the sender has filled, and that the receiver has emptied.
  std::uint16_t produced() const { return read(producer_); }
  std::uint16_t consumed() const { return read(consumer_) - consumer_lead_; }

  const void* producer_index() const { return producer_; }
  const void* consumer_index() const { return consumer_; }
  const void* descriptor(std::uint32_t slot) const {
    return descriptors_ + (slot & mask_) * kDescriptorBytes;
  }
  /// It is computed, since reading the descriptor would cost a cache miss.
  std::byte* buffer(std::uint32_t slot) const { return region_ + offset_of(slot & mask_); }
  /// Whether the receiver writes to the descriptors, to offer their buffers again.
  bool is_refilled() const { return consumer_lead_ != 0; }

  /// Zeroes the buffers of the next `count` slots, or of as many as are free. Only the sender may
  /// call it.
  void clear_next(std::uint32_t count) const {
    const std::uint16_t next = produced();
    const auto used = static_cast<std::uint16_t>(next - consumed());
    // The receiver has finished reading a buffer before it advances its index.
    std::atomic_thread_fence(std::memory_order_acquire);
    const std::uint32_t slots = mask_ + 1;
    count = std::min(count, slots - std::min<std::uint32_t>(used, slots));
    const std::uint32_t before_end = std::min(count, slots - (next & mask_));
    std::memset(buffer(next), 0, std::size_t{before_end} * buffer_bytes_);
    std::memset(buffer(0), 0, std::size_t{count - before_end} * buffer_bytes_);
  }

  std::uint32_t buffer_bytes() const { return buffer_bytes_; }

  static constexpr std::uint32_t kDescriptorsPerLine = 4;

 private:
  static constexpr std::size_t kHeadAt = 6;
  /// The PMD aligns these two to its own build's cache line, which on arm64 may be 128 bytes.
  static constexpr std::size_t kTailAt = RTE_CACHE_LINE_SIZE;
  static constexpr std::size_t kDescriptorsAt = 2 * kTailAt;
  static constexpr std::size_t kDescriptorBytes = 16;
  static constexpr std::size_t kBufferRegionAt = 2;
  static constexpr std::size_t kBufferOffsetAt = 8;

  // The client always advances the head. Towards the client it thereby offers empty buffers, and so
  // the head runs a whole ring ahead of what the client has read.
  MemifRing(std::byte* region, Place place)
      : producer_(index_at(region + place.offset + (place.is_to_server ? kHeadAt : kTailAt))),
        consumer_(index_at(region + place.offset + (place.is_to_server ? kTailAt : kHeadAt))),
        descriptors_(region + place.offset + kDescriptorsAt),
        region_(region),
        first_offset_(field_of<std::uint32_t>(0, kBufferOffsetAt)),
        buffer_bytes_(field_of<std::uint32_t>(1, kBufferOffsetAt) - first_offset_),
        mask_((1U << place.log2_size) - 1),
        consumer_lead_(place.is_to_server ? 0 : mask_ + 1) {}

  static std::uint16_t* index_at(std::byte* place) {
    return reinterpret_cast<std::uint16_t*>(place);
  }
  static std::uint16_t read(std::uint16_t* index) {
    return std::atomic_ref(*index).load(std::memory_order_relaxed);
  }
  template <typename Field>
  Field field_of(std::uint32_t slot, std::size_t at) const {
    return detail::load<Field>(descriptors_ + slot * kDescriptorBytes + at);
  }
  std::size_t offset_of(std::uint32_t slot) const {
    return first_offset_ + std::size_t{slot} * buffer_bytes_;
  }
  bool has_consecutive_buffers(std::size_t region_bytes) const {
    for (std::uint32_t slot = 0; slot <= mask_; ++slot) {
      if (field_of<std::uint16_t>(slot, kBufferRegionAt) != 0 ||
          field_of<std::uint32_t>(slot, kBufferOffsetAt) != offset_of(slot)) {
        return false;
      }
    }
    return buffer_bytes_ != 0 && offset_of(mask_ + 1) <= region_bytes;
  }

  std::uint16_t* producer_;
  std::uint16_t* consumer_;
  const std::byte* descriptors_;
  std::byte* region_;
  std::uint32_t first_offset_;
  std::uint32_t buffer_bytes_;
  std::uint16_t mask_;
  std::uint16_t consumer_lead_;
};

}  // namespace rpc::dpdk
