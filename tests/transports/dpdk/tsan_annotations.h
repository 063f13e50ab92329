// Included first in every file that uses DPDK, in a TSan build. DPDK's libraries are not
// instrumented, so TSan cannot see that they hand an mbuf or an alarm from one thread to another.
// These wrappers declare each such hand-over, so that no race in librpc need be suppressed.
#pragma once

// With these, spinlocks and rings use atomic builtins in place of assembly.
#define RTE_FORCE_INTRINSICS
#define RTE_USE_C11_MEM_MODEL

#include <rte_alarm.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_ring.h>
#include <sanitizer/tsan_interface.h>

#include <cstdint>
#include <mutex>

namespace rpc::test::tsan {

inline void release(rte_mbuf* const* mbufs, unsigned count) {
  for (unsigned index = 0; index < count; ++index) __tsan_release(mbufs[index]);
}

inline void acquire(rte_mbuf* const* mbufs, unsigned count) {
  for (unsigned index = 0; index < count; ++index) __tsan_acquire(mbufs[index]);
}

inline int alloc_bulk(rte_mempool* pool, rte_mbuf** mbufs, unsigned count) {
  const int error = rte_mempool_get_bulk(pool, reinterpret_cast<void**>(mbufs), count);
  if (error != 0) return error;
  acquire(mbufs, count);
  for (unsigned index = 0; index < count; ++index) rte_pktmbuf_reset(mbufs[index]);
  return 0;
}

inline rte_mbuf* alloc(rte_mempool* pool) {
  rte_mbuf* mbuf = nullptr;
  return alloc_bulk(pool, &mbuf, 1) == 0 ? mbuf : nullptr;
}

inline void free_bulk(rte_mbuf** mbufs, unsigned count) {
  release(mbufs, count);
  rte_pktmbuf_free_bulk(mbufs, count);
}

inline void free_one(rte_mbuf* mbuf) { free_bulk(&mbuf, mbuf != nullptr ? 1 : 0); }

inline std::uint16_t rx_burst(std::uint16_t port, std::uint16_t queue, rte_mbuf** mbufs,
                              std::uint16_t room) {
  const std::uint16_t count = rte_eth_rx_burst(port, queue, mbufs, room);
  acquire(mbufs, count);
  return count;
}

inline std::uint16_t tx_burst(std::uint16_t port, std::uint16_t queue, rte_mbuf** mbufs,
                              std::uint16_t count) {
  release(mbufs, count);
  return rte_eth_tx_burst(port, queue, mbufs, count);
}

// An RTS ring's producer publishes a 64-bit word, of which the consumer loads the upper half, and
// TSan pairs only operations on one address. An empty ring takes no lock, so that polling orders
// nothing.
inline std::mutex ring_mutex;

inline unsigned ring_enqueue(rte_ring* ring, void* const* objects, unsigned count, unsigned* room) {
  const std::lock_guard lock(ring_mutex);
  return rte_ring_mp_rts_enqueue_burst(ring, objects, count, room);
}

inline unsigned ring_dequeue(rte_ring* ring, void** objects, unsigned room, unsigned* left) {
  if (rte_ring_empty(ring) != 0) return 0;
  const std::lock_guard lock(ring_mutex);
  return rte_ring_sc_dequeue_burst(ring, objects, room, left);
}

template <typename Lambda>
int alarm_set(std::uint64_t us, Lambda /*callback*/, void* argument) {
  __tsan_release(argument);
  const auto run = [](void* given) {
    __tsan_acquire(given);
    Lambda()(given);
  };
  return rte_eal_alarm_set(us, run, argument);
}

}  // namespace rpc::test::tsan

#define rte_pktmbuf_alloc_bulk ::rpc::test::tsan::alloc_bulk
#define rte_pktmbuf_alloc ::rpc::test::tsan::alloc
#define rte_pktmbuf_free_bulk ::rpc::test::tsan::free_bulk
#define rte_pktmbuf_free ::rpc::test::tsan::free_one
#define rte_eth_rx_burst ::rpc::test::tsan::rx_burst
#define rte_eth_tx_burst ::rpc::test::tsan::tx_burst
#define rte_ring_mp_rts_enqueue_burst ::rpc::test::tsan::ring_enqueue
#define rte_ring_sc_dequeue_burst ::rpc::test::tsan::ring_dequeue
#define rte_eal_alarm_set ::rpc::test::tsan::alarm_set
