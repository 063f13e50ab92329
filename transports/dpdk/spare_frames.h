// Empty frames that one endpoint keeps at hand for sending.
#pragma once

#include <rte_mbuf.h>

#include <array>
#include <cstddef>

#include "transports/dpdk/switchboard.h"

namespace rpc::dpdk {

/// Frames that were received are used again for the replies. They are still in the cache, and
/// neither they nor the replies pass through the pool.
class SpareFrames {
 public:
  explicit SpareFrames(rte_mempool* pool) : pool_(pool) {}
  SpareFrames(const SpareFrames&) = delete;
  SpareFrames& operator=(const SpareFrames&) = delete;
  ~SpareFrames() { free_frames({frames_.data(), count_}); }

  /// Up to `kBurst`, or none if the pool is empty. The span is valid until the next call.
  Frames take(std::size_t count) {
    if (count_ < count) {
      if (rte_pktmbuf_alloc_bulk(pool_, &frames_[count_], count - count_) != 0) return {};
      count_ = count;
    }
    count_ -= count;
    return {&frames_[count_], count};
  }

  /// Keeps or frees frames that were received into the same pool.
  void recycle(Frames frames) {
    for (; !frames.empty() && count_ < frames_.size(); frames = frames.subspan(1)) {
      rte_mbuf* const frame = frames.front();
      if (frame->nb_segs != 1 || !RTE_MBUF_DIRECT(frame)) [[unlikely]] {
        break;
      }
      rte_pktmbuf_reset(frame);
      frames_[count_++] = frame;
    }
    if (!frames.empty()) free_frames(frames);
  }

 private:
  rte_mempool* pool_;
  std::size_t count_ = 0;
  std::array<rte_mbuf*, kBurst> frames_{};
};

}  // namespace rpc::dpdk
