#include "transports/dpdk/mbuf_pool.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <rte_mbuf_pool_ops.h>

#include "lib/base/text.h"
#include "transports/dpdk/eal.h"

namespace rpc::dpdk {

absl::StatusOr<std::unique_ptr<MbufPool>> MbufPool::create(const Params& params) {
  constexpr unsigned kCachedFrames = 128;
  const ControlLock control;
  rte_pktmbuf_pool_private layout{};
  layout.mbuf_data_room_size =
      static_cast<std::uint16_t>(RTE_PKTMBUF_HEADROOM + params.frame_bytes);
  const std::uint32_t element_bytes = sizeof(rte_mbuf) + layout.mbuf_data_room_size;
  const unsigned flags = params.for_dma ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG;
  const std::size_t bytes =
      std::size_t{rte_mempool_calc_obj_size(element_bytes, flags, nullptr)} * (params.frames + 1);
  const auto failure = [&](int error) {
    return control.error(
        error, detail::concat("cannot get ", bytes, " bytes for DPDK's frames"),
        rte_eal_has_hugepages() != 0
            ? "reserve more hugepages on the device's NUMA node, or lower dpdk_queues"
            : "give the EAL more memory, as with dpdk_eal_args='-m 1024', or lower dpdk_queues");
  };

  std::unique_ptr<MbufPool> pool(new MbufPool(
      rte_mempool_create_empty(unique_name("rpc").c_str(), params.frames, element_bytes,
                               kCachedFrames, sizeof(layout), params.numa_node, flags)));
  if (pool->get() == nullptr) return failure(rte_errno);
  int result = rte_mempool_set_ops_byname(pool->get(), rte_mbuf_best_mempool_ops(), nullptr);
  if (result < 0) {
    return control.error(result, "DPDK has no mempool driver", "install librte-mempool-ring");
  }
  rte_pktmbuf_pool_init(pool->get(), &layout);
  result = params.for_dma ? rte_mempool_populate_default(pool->get())
                          : pool->populate_privately(bytes, params.numa_node);
  if (result < 0) return failure(result);
  rte_mempool_obj_iter(pool->get(), rte_pktmbuf_init, nullptr);
  return pool;
}

bool MbufPool::satisfies(const Params& params) const {
  return pool_->size >= params.frames &&
         rte_pktmbuf_data_room_size(pool_) >= RTE_PKTMBUF_HEADROOM + params.frame_bytes;
}

int MbufPool::populate_privately(std::size_t bytes, int numa_node) {
  region_ = detail::Region::map(RTE_ALIGN_CEIL(bytes, detail::Region::kUnitBytes),
                                {.numa_node = numa_node});
  if (region_ == nullptr) return -ENOMEM;
  return rte_mempool_populate_iova(pool_, reinterpret_cast<char*>(region_->memory().data()),
                                   RTE_BAD_IOVA, region_->memory().size(), nullptr, nullptr);
}

}  // namespace rpc::dpdk
