// The memory behind an endpoint's messages.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/functional/function_ref.h>
#include <sanitizer/asan_interface.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lib/base/fork_safe_mutex.h"
#include "lib/base/thread.h"
#include "lib/memory/block.h"
#include "lib/memory/memory_account.h"
#include "lib/memory/region.h"
#include "lib/memory/size_class.h"
#include "librpc/msgbuf.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// Buffers share a region if that wastes little of it, and otherwise have one each. Freed buffers
/// are kept for reuse until `trim`, or until their memory is needed to stay within the limit.
///
/// The owner's thread allocates, and frees without a lock. Other threads may free too, even after
/// the endpoint is destroyed, so the pool deletes itself when its last buffer is freed.
class BufferPool {
 public:
  struct Closer {
    void operator()(BufferPool* pool) const { pool->close(); }
  };
  using Owner = std::unique_ptr<BufferPool, Closer>;

  /// Regions are registered with `transport`, if there is one, until the `Owner` is destroyed.
  static Owner create(std::size_t limit_bytes, const Region::Placement& placement = {},
                      Transport* transport = nullptr);

  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  /// A block with one reference, or null at the limit. Owner's thread only.
  Block* allocate(std::size_t size, Purpose purpose = Purpose::kResponse) {
    const std::size_t index = size_class::of(size);
    if (index < free_.size() && free_[index] != nullptr && size <= account_->free_bytes(purpose))
        [[likely]] {
      return mark_in_use(std::exchange(free_[index], free_[index]->next_free));
    }
    return allocate_slowly(size, purpose);
  }

  /// Takes back a block that has no references. Owner's thread only.
  void recycle(Block* block) {
    // A stale use of a pooled buffer would otherwise go unseen by AddressSanitizer.
    ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
    --blocks_in_use_;
    --block->region->blocks_in_use;
    account_->uncharge(block->capacity);
    block->next_free = std::exchange(free_[block->size_class], block);
  }

  /// Like `recycle`, for any thread.
  void recycle_from_any_thread(Block* block);

  /// Takes back what other threads have freed.
  void collect();

  /// Unmaps the regions that have not been used since the last call, down to a small reserve.
  void trim();
  bool is_trimmed() const { return mapped_bytes_ <= kReserveBytes; }

  /// Returns the key of the registered region of this pool that contains `bytes`, if there is one.
  std::optional<MemoryKey> key_of(Bytes bytes) const;

  OwnerThread& owner() { return owner_; }
  const std::shared_ptr<MemoryAccount>& account() const { return account_; }
  std::size_t limit_bytes() const { return account_->limit_bytes(); }
  std::size_t blocks_in_use() const { return blocks_in_use_; }
  std::size_t mapped_bytes() const { return mapped_bytes_; }
  std::size_t hugepage_bytes() const { return hugepage_bytes_; }

 private:
  static constexpr std::size_t kReserveBytes = 16 << 20;

  BufferPool(std::size_t limit_bytes, const Region::Placement& placement, Transport* transport)
      : account_(std::make_shared<MemoryAccount>(limit_bytes)),
        placement_(placement),
        transport_(transport) {}
  ~BufferPool() = default;

  Block* mark_in_use(Block* block) {
    ASAN_UNPOISON_MEMORY_REGION(block->data, block->capacity);
    block->references = 1;
    ++blocks_in_use_;
    ++block->region->blocks_in_use;
    block->region->was_used = true;
    account_->charge(block->capacity);
    return block;
  }

  Block* allocate_slowly(std::size_t size, Purpose purpose);
  void add_free_block(std::size_t index);
  void carve(Region& region, std::size_t index);
  Region* map_region(std::size_t size);
  /// Unmaps each region that has no buffer in use and satisfies `is_spare`.
  void unmap_regions(absl::FunctionRef<bool(const Region&)> is_spare);
  void close();

  std::array<Block*, size_class::kCount> free_{};
  std::size_t blocks_in_use_ = 0;
  const std::shared_ptr<MemoryAccount> account_;
  OwnerThread owner_;

  Region::Placement placement_;
  Transport* transport_;
  /// In the order of mapping, so that a simulation is deterministic.
  std::vector<std::unique_ptr<Region>> regions_;
  /// The regions that have keys, by end address.
  absl::btree_map<const std::byte*, const Region*> registered_;
  Region* shared_region_ = nullptr;
  std::size_t mapped_bytes_ = 0;
  std::size_t hugepage_bytes_ = 0;

  ForkSafeMutex mutex_;
  Block* remote_frees_ = nullptr;
  bool closed_ = false;
};

}  // namespace rpc::detail
