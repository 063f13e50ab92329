// One endpoint's cache of empty mbufs for sending.
#pragma once

#include <rte_mbuf.h>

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
    for (; !frames.empty() && count_ < frames_.size(); frames = frames.subspan(1)) {
      rte_mbuf* const frame = frames.front();
      if (frame->nb_segs != 1 || !RTE_MBUF_DIRECT(frame)) [[unlikely]] {
        break;
      }
      rte_pktmbuf_reset(frame);
      frames_[count_++] = frame;
    }
    if (!frames.empty()) free_mbufs(frames);
  }

 private:
  rte_mempool* pool_;
  std::size_t count_ = 0;
  std::array<rte_mbuf*, kBurst> frames_{};
};

}  // namespace rpc::dpdk
