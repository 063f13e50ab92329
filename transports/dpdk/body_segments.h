// mbufs that point a PMD at a body, for one that copies the body before its send returns.
#pragma once

#include <rte_mbuf.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "librpc/types.h"
#include "transports/dpdk/virtual_switch.h"

namespace rpc::dpdk {

/// Such a PMD reads only a segment's address and length, and then frees it. These mbufs have a pool
/// of their own, so the address can simply be overwritten. That costs less than attaching an
/// external buffer, and detaching it again.
class BodySegments {
 public:
  explicit BodySegments(rte_mempool* pool) : pool_(pool) {}
  BodySegments(const BodySegments&) = delete;
  BodySegments& operator=(const BodySegments&) = delete;
  ~BodySegments() { free_mbufs({spare_.data(), count_}); }

  /// Returns null if the pool is empty.
  rte_mbuf* point_at(Bytes body) {
    if (count_ == 0) {
      if (rte_mempool_get_bulk(pool_, reinterpret_cast<void**>(spare_.data()), kBurst) != 0)
        return nullptr;
      count_ = kBurst;
    }
    rte_mbuf* const segment = spare_[--count_];
    segment->buf_addr = const_cast<std::byte*>(body.data());
    segment->data_off = 0;
    segment->buf_len = segment->data_len = static_cast<std::uint16_t>(body.size());
    return segment;
  }

 private:
  rte_mempool* const pool_;
  std::size_t count_ = 0;
  std::array<rte_mbuf*, kBurst> spare_{};
};

}  // namespace rpc::dpdk
