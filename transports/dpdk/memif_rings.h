// Watches the shared memory of a memif link, to call its PMD only for frames, and to prefetch them.
#pragma once

#include <rte_ethdev.h>
#include <rte_version.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "lib/base/bytes.h"
#include "lib/base/prefetch.h"

namespace rpc::dpdk {

/// A read-only view of one ring, as version 2 of the memif protocol lays it out.
class MemifRing {
 public:
  /// What the handshake says of a ring.
  struct Place {
    std::uint32_t offset = 0;
    std::uint8_t log2_size = 0;
    bool is_to_server = false;
  };

  /// Returns nothing if the ring does not lie within `region`.
  static std::optional<MemifRing> in(std::span<std::byte> region, Place place) {
    constexpr int kMaxLog2Size = 14;
    if (place.log2_size == 0 || place.log2_size > kMaxLog2Size ||
        place.offset % detail::kCacheLineBytes != 0 ||
        place.offset + kDescriptorsAt + (kDescriptorBytes << place.log2_size) > region.size()) {
      return std::nullopt;
    }
    return MemifRing(region.data(), place);
  }

  /// The number of slots that the sender has filled, and that the receiver has emptied.
  std::uint16_t produced() const { return read(producer_); }
  std::uint16_t consumed() const { return read(consumer_) - consumer_lead_; }

  const void* producer_index() const { return producer_; }
  const void* consumer_index() const { return consumer_; }
  const void* descriptor(std::uint32_t slot) const {
    return descriptors_ + (slot & mask_) * kDescriptorBytes;
  }
  /// Only for prefetching. It is computed, since reading the descriptor would cost a cache miss.
  const void* buffer(std::uint32_t slot) const {
    return reinterpret_cast<const void*>(buffers_ + std::uintptr_t{slot & mask_} * buffer_bytes_);
  }
  /// Whether the receiver writes to the descriptors, to offer their buffers again.
  bool is_refilled() const { return consumer_lead_ != 0; }

  static constexpr std::uint32_t kDescriptorsPerLine = 4;

 private:
  static constexpr std::size_t kHeadAt = 6;
  /// The PMD aligns these two to its own build's cache line, which on arm64 may be 128 bytes.
  static constexpr std::size_t kTailAt = RTE_CACHE_LINE_SIZE;
  static constexpr std::size_t kDescriptorsAt = 2 * kTailAt;
  static constexpr std::size_t kDescriptorBytes = 16;
  static constexpr std::size_t kBufferOffsetAt = 8;

  // The client always advances the head. Towards the client it thereby offers empty buffers, and so
  // the head runs a whole ring ahead of what the client has read.
  MemifRing(std::byte* region, Place place)
      : producer_(index_at(region + place.offset + (place.is_to_server ? kHeadAt : kTailAt))),
        consumer_(index_at(region + place.offset + (place.is_to_server ? kTailAt : kHeadAt))),
        descriptors_(region + place.offset + kDescriptorsAt),
        buffers_(reinterpret_cast<std::uintptr_t>(region) + buffer_offset(0)),
        buffer_bytes_(buffer_offset(1) - buffer_offset(0)),
        mask_((1U << place.log2_size) - 1),
        consumer_lead_(place.is_to_server ? 0 : mask_ + 1) {}

  static std::uint16_t* index_at(std::byte* place) {
    return reinterpret_cast<std::uint16_t*>(place);
  }
  static std::uint16_t read(std::uint16_t* index) {
    return std::atomic_ref(*index).load(std::memory_order_relaxed);
  }
  std::uint32_t buffer_offset(std::uint32_t slot) const {
    return detail::load<std::uint32_t>(descriptors_ + slot * kDescriptorBytes + kBufferOffsetAt);
  }

  std::uint16_t* producer_;
  std::uint16_t* consumer_;
  const std::byte* descriptors_;
  std::uintptr_t buffers_;
  std::uint32_t buffer_bytes_;
  std::uint16_t mask_;
  std::uint16_t consumer_lead_;
};

/// The PMD reads an index, then a descriptor, and then a buffer. Each was last written by the other
/// core, so it waits for one cache miss after another. Prefetching overlaps those misses, as a
/// NIC's PMD does for itself. The frames still go through the PMD, and nothing here writes to the
/// rings.
class MemifRings {
 public:
  MemifRings(MemifRing rx, MemifRing tx) : rx_(rx), tx_(tx) {}

  /// Like `rte_eth_rx_burst` on the port's one queue, and also for one thread at a time.
  std::size_t receive(std::uint16_t port, std::span<rte_mbuf*> space) {
    const std::uint16_t first = rx_.consumed();
    const auto waiting = static_cast<std::uint16_t>(rx_.produced() - first);
    // A client's PMD would write its index even now, and take that line from the sender.
    if (waiting == 0) return 0;
    return receive_from(first, port, space.first(std::min<std::size_t>(waiting, space.size())));
  }

  /// Call this before building a burst. Returns the slot that its first frame will take.
  std::uint32_t begin_send() const {
    const std::uint32_t slot = tx_.produced();
    detail::prefetch(tx_.consumer_index());
    detail::prefetch_to_write(tx_.producer_index());
    return slot;
  }

  /// Call this just before building each frame. Prefetches that are spread over the building
  /// overlap with it, whereas many at once would be dropped.
  void prefetch_for_send(std::uint32_t slot, std::size_t frame_bytes) const {
    detail::prefetch_to_write(tx_.buffer(slot), std::min(frame_bytes, kPrefetchBytes));
    if (slot % MemifRing::kDescriptorsPerLine == 0) detail::prefetch_to_write(tx_.descriptor(slot));
  }

 private:
  /// About what a core can have in flight.
  static constexpr std::size_t kPrefetchBytes = 1536;
  /// Over a longer burst, the CPU's own prefetcher does better.
  static constexpr std::size_t kLongBurstBytes = 16 << 10;

  [[gnu::noinline]] std::size_t receive_from(std::uint32_t first, std::uint16_t port,
                                             std::span<rte_mbuf*> space) {
    const auto count = static_cast<std::uint32_t>(space.size());
    prefetch_descriptors(first, count);
    const std::uint32_t received = count * std::size_t{frame_bytes_} > kLongBurstBytes
                                       ? rte_eth_rx_burst(port, 0, space.data(), count)
                                       : receive_in_groups(first, port, space);
    if (received != 0) frame_bytes_ = std::max<std::uint32_t>(space.front()->data_len, 1);
    return received;
  }

  // The PMD copies one group of frames while the next is being fetched. The CPU prefetches large
  // frames by itself, so those go in a few large groups. From DPDK 23.03 each call allocates a
  // whole burst of mbufs, which costs more than groups save.
  std::uint32_t receive_in_groups(std::uint32_t first, std::uint16_t port,
                                  std::span<rte_mbuf*> space) const {
    const auto count = static_cast<std::uint32_t>(space.size());
    const std::uint32_t ahead = std::clamp<std::uint32_t>(kPrefetchBytes / frame_bytes_, 1, 8);
    std::uint32_t group = ahead > 1 ? ahead : std::max(count / 2, 2U);
    if constexpr (RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)) group = count;
    std::uint32_t fetched = 0;
    std::uint32_t received = 0;
    while (received < count) {
      fetched = std::max(fetched, received);
      for (; fetched < std::min(count, received + 2 * ahead); ++fetched)
        detail::prefetch(rx_.buffer(first + fetched), frame_bytes_);
      if (received == 0) prefetch_for_reply();
      const std::uint32_t more =
          rte_eth_rx_burst(port, 0, &space[received], std::min(group, count - received));
      if (more == 0) break;
      received += more;
    }
    return received;
  }

  void prefetch_descriptors(std::uint32_t first, std::uint32_t count) const {
    const std::uint32_t end = first + count;
    first -= first % MemifRing::kDescriptorsPerLine;
    for (std::uint32_t slot = first; slot < end; slot += MemifRing::kDescriptorsPerLine) {
      rx_.is_refilled() ? detail::prefetch_to_write(rx_.descriptor(slot))
                        : detail::prefetch(rx_.descriptor(slot));
    }
    detail::prefetch_to_write(rx_.consumer_index());
  }

  // A frame that arrives is usually answered.
  void prefetch_for_reply() const {
    detail::prefetch(tx_.consumer_index());
    detail::prefetch_to_write(tx_.descriptor(tx_.produced()));
  }

  const MemifRing rx_;
  const MemifRing tx_;
  /// The size of a recent frame, which stands for those whose descriptors have not been read.
  std::uint32_t frame_bytes_ = 128;
};

}  // namespace rpc::dpdk
