#include "transports/dpdk/rx_backlog.h"

#include <sys/eventfd.h>

#include <bit>
#include <new>

namespace rpc::dpdk {
namespace {

constexpr std::align_val_t kRingAlignment{alignof(rte_ring)};

}  // namespace

void RxBacklog::Free::operator()(rte_ring* ring) const { operator delete(ring, kRingAlignment); }

RxBacklog::RxBacklog(std::uint32_t capacity) : doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  const auto bytes = static_cast<std::size_t>(rte_ring_get_memsize(std::bit_ceil(capacity + 1)));
  ring_.reset(static_cast<rte_ring*>(operator new(bytes, kRingAlignment)));
  // In relaxed tail sync (RTS) mode, a producer does not spin behind one that was preempted.
  rte_ring_init(ring_.get(), "backlog", capacity,
                RING_F_MP_RTS_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
}

RxBacklog::~RxBacklog() {
  for (rte_mbuf* frame = nullptr; dequeue({&frame, 1}) == 1;) rte_pktmbuf_free(frame);
}

void RxBacklog::enqueue(Mbufs frames) {
  const unsigned taken =
      rte_ring_mp_rts_enqueue_burst(ring_.get(), reinterpret_cast<void**>(frames.data()),
                                    static_cast<unsigned>(frames.size()), nullptr);
  if (taken < frames.size()) drop(frames.subspan(taken));
  rte_smp_mb();
  if (sleeping_.load(std::memory_order_relaxed) && sleeping_.exchange(false)) ring_doorbell();
}

void RxBacklog::drop(Mbufs frames) {
  overruns_.fetch_add(frames.size(), std::memory_order_relaxed);
  free_mbufs(frames);
}

void RxBacklog::ring_doorbell() const { eventfd_write(doorbell_.get(), 1); }

bool RxBacklog::begin_sleep() {
  sleeping_.store(true, std::memory_order_relaxed);
  rte_smp_mb();
  return empty();
}

}  // namespace rpc::dpdk
