// The mempool that holds the mbufs of one network.
#pragma once

#include <absl/status/statusor.h>
#include <rte_mempool.h>

#include <cstdint>
#include <memory>

#include "lib/memory/region.h"

namespace rpc::dpdk {

class MbufPool {
 public:
  /// What a pool needs beyond the port's queues, for per-thread caches and endpoints' backlogs.
  static constexpr std::uint32_t kExtraMbufs = 8191;

  struct Params {
    std::uint32_t frames = 0;
    std::uint32_t frame_bytes = 0;
    int numa_node = SOCKET_ID_ANY;
    /// If false, the pool is allocated outside the EAL's memory, which may be scarce.
    bool for_dma = false;
  };
  static absl::StatusOr<std::unique_ptr<MbufPool>> create(const Params& params);

  MbufPool(const MbufPool&) = delete;
  MbufPool& operator=(const MbufPool&) = delete;
  ~MbufPool() { rte_mempool_free(pool_); }

  rte_mempool* get() const { return pool_; }
  /// Whether the pool has at least the number and size of mbufs that `params` asks for.
  bool satisfies(const Params& params) const;

 private:
  explicit MbufPool(rte_mempool* pool) : pool_(pool) {}

  /// Returns a negative errno on failure.
  int populate_privately(std::size_t bytes, int numa_node);

  rte_mempool* pool_;
  std::unique_ptr<detail::Region> region_;
};

}  // namespace rpc::dpdk
