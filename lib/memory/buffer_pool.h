// The memory behind an endpoint's messages.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <sanitizer/asan_interface.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "lib/base/thread.h"
#include "lib/memory/block.h"
#include "lib/memory/region.h"
#include "librpc/msgbuf.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// Sizes up to 1 MiB are rounded to a power of two and share regions. A larger buffer has a region
/// to itself. Freed buffers are kept for reuse until the limit calls for their memory.
///
/// One thread allocates, and frees without a lock. Others may free too, even after the endpoint has
/// gone, which is why the pool deletes itself.
class BufferPool {
 public:
  struct Closer {
    void operator()(BufferPool* pool) const { pool->close(); }
  };
  using Owner = std::unique_ptr<BufferPool, Closer>;

  /// Regions are registered with `transport`, if there is one, until the owner lets go.
  static Owner create(std::size_t limit_bytes, const Region::Placement& placement = {},
                      Transport* transport = nullptr);

  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  /// A block with one reference, or null at the limit. Owner's thread only.
  Block* allocate(std::size_t size) {
    const std::size_t size_class = class_of(size);
    if (size_class < kLargeClass && free_[size_class] != nullptr) [[likely]] {
      Block* block = free_[size_class];
      free_[size_class] = block->next_free;
      return lend(block);
    }
    return allocate_slowly(size);
  }

  /// The same for a request. It leaves a quarter of the limit to responses, since a response is
  /// what frees a request's memory.
  Block* allocate_for_request(std::size_t size) {
    if (!has_room_for_request(size)) [[unlikely]] {
      collect();
      if (!has_room_for_request(size)) return nullptr;
    }
    return allocate(size);
  }

  /// Takes back a block that has no references. Owner's thread only.
  void recycle(Block* block) {
    // A stale use of a pooled buffer would otherwise go unseen by AddressSanitizer.
    ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
    --blocks_in_use_;
    bytes_in_use_ -= block->capacity;
    block->next_free = std::exchange(free_[block->size_class], block);
    if (block->size_class == kLargeClass) [[unlikely]] {
      limit_large_cache();
    }
  }

  /// The same, from any thread.
  void recycle_from_any_thread(Block* block);

  /// Takes back what other threads have freed.
  void collect();

  OwnerThread& owner() { return owner_; }
  std::size_t limit_bytes() const { return limit_bytes_; }
  std::size_t blocks_in_use() const { return blocks_in_use_; }
  std::size_t mapped_bytes() const { return mapped_bytes_; }
  std::size_t hugepage_bytes() const { return hugepage_bytes_; }

 private:
  static constexpr std::size_t kSmallestBits = 6;
  static constexpr std::size_t kLargestSharedBits = 20;
  static constexpr std::size_t kLargeClass = kLargestSharedBits - kSmallestBits + 1;

  BufferPool(std::size_t limit_bytes, const Region::Placement& placement, Transport* transport)
      : limit_bytes_(limit_bytes), placement_(placement), transport_(transport) {}
  ~BufferPool() = default;

  static std::size_t class_of(std::size_t size) {
    return std::bit_width((size - (size != 0 ? 1 : 0)) >> kSmallestBits);
  }

  bool has_room_for_request(std::size_t size) const {
    return bytes_in_use_ + size <= limit_bytes_ - limit_bytes_ / 4;
  }

  Block* lend(Block* block) {
    ASAN_UNPOISON_MEMORY_REGION(block->data, block->capacity);
    block->references = 1;
    ++blocks_in_use_;
    bytes_in_use_ += block->capacity;
    return block;
  }

  Block* allocate_slowly(std::size_t size);
  Block* take_cached_large(std::size_t size);
  Block* carve_shared(std::size_t size_class);
  Region* map_region(std::size_t size);
  void unmap_region(Region* region);
  void unmap_unused_regions();
  void limit_large_cache();
  void close();

  std::array<Block*, kLargeClass + 1> free_{};
  std::size_t blocks_in_use_ = 0;
  std::size_t bytes_in_use_ = 0;
  OwnerThread owner_;

  std::size_t limit_bytes_;
  Region::Placement placement_;
  Transport* transport_;
  absl::flat_hash_map<Region*, std::unique_ptr<Region>> regions_;
  Region* shared_region_ = nullptr;
  std::size_t mapped_bytes_ = 0;
  std::size_t hugepage_bytes_ = 0;

  std::mutex mutex_;
  Block* freed_elsewhere_ = nullptr;
  bool closed_ = false;
};

}  // namespace rpc::detail
