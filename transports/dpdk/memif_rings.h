// Calls a memif link's PMD, and prepares the CPU's cache for it.
#pragma once

#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_version.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/base/prefetch.h"
#include "transports/dpdk/memif_ring.h"
#include "transports/dpdk/timed_choice.h"

namespace rpc::dpdk {

/// The PMD reads an index, then a descriptor, and then a buffer. Each was last written by the other
/// core, so it waits for one cache miss after another. Prefetching overlaps those misses, as a
/// NIC's PMD does for itself. The frames still go through the PMD.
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

  /// Like `rte_eth_tx_burst` on the port's one queue, and also for one thread at a time.
  std::size_t send(std::uint16_t port, std::span<rte_mbuf*> frames) {
    const std::size_t first_bytes = frames.front()->pkt_len;
    const bool may_fill_buffers =
        2 * first_bytes > tx_.buffer_bytes() && frames.size() * first_bytes > kLeastClearedBytes;
    return may_fill_buffers ? send_long_burst(port, frames) : transmit(port, frames);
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
  /// A shorter `memset` fetches its lines as other stores do.
  static constexpr std::size_t kLeastClearedBytes = 4 << 10;

  static std::size_t transmit(std::uint16_t port, std::span<rte_mbuf*> frames) {
    return rte_eth_tx_burst(port, 0, frames.data(), static_cast<std::uint16_t>(frames.size()));
  }

  // The PMD stores 16 bytes at a time, so the CPU first fetches each line from the receiver's
  // cache. A long `memset` takes whole lines over without fetching them. That saves time if the two
  // cores share no cache, and wastes it if they do, which changes as threads move.
  [[gnu::noinline]] std::size_t send_long_burst(std::uint16_t port, std::span<rte_mbuf*> frames) {
    std::size_t bytes = 0;
    for (const rte_mbuf* frame : frames) bytes += frame->pkt_len;
    if (2 * bytes < frames.size() * tx_.buffer_bytes()) return transmit(port, frames);
    std::size_t taken = 0;
    clears_buffers_.run(rte_rdtsc, [&](bool clears) {
      if (clears) tx_.clear_next(frames.size());
      taken = transmit(port, frames);
      return bytes * taken / frames.size();
    });
    return taken;
  }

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
  /// On a cache line of its own, since another thread may be receiving.
  alignas(detail::kCacheLineBytes) TimedChoice clears_buffers_;
};

}  // namespace rpc::dpdk
