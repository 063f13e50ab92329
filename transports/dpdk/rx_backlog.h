// A ring of the mbufs that were received for one endpoint and steered to it in software.
#pragma once

#include <rte_mbuf.h>
#include <rte_ring.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <span>

#include "lib/base/file_descriptor.h"

namespace rpc::dpdk {

using Mbufs = std::span<rte_mbuf*>;

inline void free_mbufs(Mbufs frames) {
  rte_pktmbuf_free_bulk(frames.data(), static_cast<unsigned>(frames.size()));
}

/// Multi-producer, single-consumer.
class RxBacklog {
 public:
  explicit RxBacklog(std::uint32_t capacity);
  RxBacklog(const RxBacklog&) = delete;
  RxBacklog& operator=(const RxBacklog&) = delete;
  ~RxBacklog();

  /// Drops the mbufs that do not fit.
  void enqueue(Mbufs frames);
  /// Frees the mbufs, and counts them as overruns.
  void drop(Mbufs frames);

  std::size_t dequeue(Mbufs space) {
    return rte_ring_sc_dequeue_burst(ring_.get(), reinterpret_cast<void**>(space.data()),
                                     static_cast<unsigned>(space.size()), nullptr);
  }
  std::size_t size() const { return rte_ring_count(ring_.get()); }
  bool empty() const { return rte_ring_empty(ring_.get()) != 0; }
  std::uint64_t overruns() const { return overruns_.load(std::memory_order_relaxed); }

  /// An eventfd that is written when frames come while the owner sleeps. -1 if none could be made.
  int doorbell() const { return doorbell_.get(); }
  void ring_doorbell() const;
  /// Returns false if frames are waiting already.
  bool begin_sleep();
  void end_sleep() { sleeping_.store(false, std::memory_order_relaxed); }

 private:
  struct Free {
    void operator()(rte_ring* ring) const;
  };

  std::unique_ptr<rte_ring, Free> ring_;
  net::FileDescriptor doorbell_;
  std::atomic<bool> sleeping_ = false;
  std::atomic<std::uint64_t> overruns_ = 0;
};

}  // namespace rpc::dpdk
