// Counts an endpoint's message memory against its memory_limit_bytes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "lib/memory/block.h"

namespace rpc::detail {

/// Requests may not use the last quarter of the limit. It is reserved for responses, which must be
/// able to proceed because they free the requests' memory.
enum class Purpose : std::uint8_t { kRequest, kResponse };

/// Counts the pool's buffers, and the heap buffers that other threads allocate instead.
class MemoryAccount : public std::enable_shared_from_this<MemoryAccount> {
 public:
  explicit MemoryAccount(std::size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  std::size_t limit_bytes() const { return limit_bytes_; }
  std::size_t heap_bytes() const { return heap_bytes_.load(std::memory_order_relaxed); }

  std::size_t free_bytes(Purpose purpose) const {
    const std::size_t limit = limit_bytes_ - (purpose == Purpose::kRequest ? limit_bytes_ / 4 : 0);
    return limit - std::min(limit, pool_bytes() + heap_bytes());
  }

  /// Only the pool's thread calls these two, so they need no atomic addition.
  void charge(std::size_t bytes) {
    pool_bytes_.store(pool_bytes() + bytes, std::memory_order_relaxed);
  }
  void uncharge(std::size_t bytes) {
    pool_bytes_.store(pool_bytes() - bytes, std::memory_order_relaxed);
  }

  /// A block with one reference, or null at the limit. Any thread.
  Block* allocate_on_heap(std::size_t size, Purpose purpose) {
    if (size > free_bytes(purpose)) return nullptr;
    heap_bytes_ += size;
    return detail::allocate_on_heap(
        size, [self = shared_from_this(), size] { self->heap_bytes_ -= size; });
  }

 private:
  std::size_t pool_bytes() const { return pool_bytes_.load(std::memory_order_relaxed); }

  const std::size_t limit_bytes_;
  std::atomic<std::size_t> pool_bytes_ = 0;
  std::atomic<std::size_t> heap_bytes_ = 0;
};

}  // namespace rpc::detail
