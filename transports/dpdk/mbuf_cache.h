// One endpoint's cache of empty mbufs for sending.
#pragma once

#include <rte_mbuf.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include "transports/dpdk/virtual_switch.h"

namespace rpc::dpdk {

/// Received mbufs are reused for sending, since they are still in the CPU cache, and that saves a
/// trip through the mempool.
class MbufCache {
 public:
  explicit MbufCache(rte_mempool* pool) : pool_(pool) {}
  MbufCache(const MbufCache&) = delete;
  MbufCache& operator=(const MbufCache&) = delete;
  ~MbufCache() { free_mbufs({frames_.data(), count_}); }

  /// Returns `count` mbufs, at most `kBurst`, or none if the pool is empty. The span is valid until
  /// the next call.
  Mbufs take(std::size_t count) {
    if (count_ < count) {
      if (rte_pktmbuf_alloc_bulk(pool_, &frames_[count_], count - count_) != 0) return {};
      count_ = count;
    }
    count_ -= count;
    return {&frames_[count_], count};
  }

  /// Caches or frees received mbufs, which must be from the same pool.
  void recycle(Mbufs frames) {
    const std::size_t most = std::min(frames.size(), frames_.size() - count_);
    rte_mbuf** const places = frames_.data() + count_;
    std::size_t kept = 0;
    for (; kept != most; ++kept) {
      rte_mbuf* const frame = frames[kept];
      if (!is_plain(frame)) [[unlikely]] {
        break;
      }
      // No PMD reads the other fields that a receive sets, unless their flags are set.
      frame->ol_flags = 0;
      frame->packet_type = 0;
      frame->data_off = RTE_PKTMBUF_HEADROOM;
      places[kept] = frame;
    }
    count_ += kept;
    if (kept != frames.size()) return_to_pool(frames.subspan(kept));
  }

 private:
  static bool is_plain(const rte_mbuf* frame) {
    return frame->nb_segs == 1 && RTE_MBUF_DIRECT(frame);
  }

  // A plain mbuf that was received is already as the pool needs it, with one reference and no next.
  [[gnu::noinline]] void return_to_pool(Mbufs frames) const {
    if (!std::ranges::all_of(frames, is_plain)) return free_mbufs(frames);
    rte_mempool_put_bulk(pool_, reinterpret_cast<void**>(frames.data()), frames.size());
  }

  rte_mempool* pool_;
  std::size_t count_ = 0;
  std::array<rte_mbuf*, kBurst> frames_{};
};

}  // namespace rpc::dpdk
