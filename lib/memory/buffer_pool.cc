#include "lib/memory/buffer_pool.h"

#include <absl/container/flat_hash_set.h>

#include "lib/base/bytes.h"

namespace rpc::detail {

BufferPool::Owner BufferPool::create(std::size_t limit_bytes, const Region::Placement& placement,
                                     Transport* transport) {
  return Owner(new BufferPool(limit_bytes, placement, transport));
}

Block* BufferPool::allocate_slowly(std::size_t size, Purpose purpose) {
  collect();
  if (size > size_class::kLargestBytes || size > account_->free_bytes(purpose)) return nullptr;
  const std::size_t index = size_class::of(size);
  if (free_[index] == nullptr) add_free_block(index);
  if (free_[index] == nullptr) return nullptr;
  return mark_in_use(std::exchange(free_[index], free_[index]->next_free));
}

// Adds no block if the limit is reached or the mapping fails.
void BufferPool::add_free_block(std::size_t index) {
  const std::size_t size = size_class::bytes(index);
  if (Region::kUnitBytes % size > Region::kUnitBytes / 10) {
    if (Region* const region = map_region(size)) carve(*region, index);
    return;
  }
  if (shared_region_ == nullptr || shared_region_->uncarved_bytes() < size) {
    Region* const region = map_region(Region::kUnitBytes);
    if (region == nullptr) return;
    // What is left of the old region goes to smaller classes.
    while (shared_region_ != nullptr && shared_region_->uncarved_bytes() != 0) {
      carve(*shared_region_, size_class::of(shared_region_->uncarved_bytes() + 1) - 1);
    }
    shared_region_ = region;
  }
  carve(*shared_region_, index);
}

void BufferPool::carve(Region& region, std::size_t index) {
  Block* const block = region.carve(size_class::bytes(index));
  block->pool = this;
  block->size_class = static_cast<std::uint8_t>(index);
  block->next_free = std::exchange(free_[index], block);
}

Region* BufferPool::map_region(std::size_t size) {
  const auto fits = [&] { return mapped_bytes_ + account_->heap_bytes() + size <= limit_bytes(); };
  if (!fits()) unmap_regions([](const Region&) { return true; });
  std::unique_ptr<Region> region = fits() ? Region::map(size, placement_) : nullptr;
  if (region == nullptr) return nullptr;
  if (transport_ != nullptr) region->key = transport_->register_memory(region->memory());
  if (region->key) registered_.emplace(std::to_address(region->memory().end()), region.get());
  mapped_bytes_ += size;
  if (region->on_hugepages()) hugepage_bytes_ += size;
  return regions_.emplace_back(std::move(region)).get();
}

void BufferPool::unmap_regions(absl::FunctionRef<bool(const Region&)> is_spare) {
  absl::flat_hash_set<const Region*> spare;
  for (const std::unique_ptr<Region>& region : regions_) {
    if (region->blocks_in_use != 0 || !is_spare(*region)) continue;
    spare.insert(region.get());
    if (region->key) transport_->unregister_memory(region->memory(), *region->key);
    registered_.erase(std::to_address(region->memory().end()));
    mapped_bytes_ -= region->memory().size();
    if (region->on_hugepages()) hugepage_bytes_ -= region->memory().size();
    if (region.get() == shared_region_) shared_region_ = nullptr;
  }
  if (spare.empty()) return;
  for (Block*& head : free_) {
    for (Block** link = &head; *link != nullptr;) {
      if (spare.contains((*link)->region)) {
        *link = (*link)->next_free;
      } else {
        link = &(*link)->next_free;
      }
    }
  }
  std::erase_if(regions_, [&](const auto& region) { return spare.contains(region.get()); });
}

std::optional<MemoryKey> BufferPool::key_of(Bytes bytes) const {
  const auto entry = registered_.upper_bound(bytes.data());
  if (entry == registered_.end() || !lies_within(bytes, entry->second->memory())) {
    return std::nullopt;
  }
  return entry->second->key;
}

void BufferPool::trim() {
  collect();
  unmap_regions([this](const Region& region) { return !region.was_used && !is_trimmed(); });
  for (const std::unique_ptr<Region>& region : regions_) {
    region->was_used = region->blocks_in_use != 0;
  }
}

void BufferPool::recycle_from_any_thread(Block* block) {
  if (const OwnerThread::Hold hold(owner_); hold) return recycle(block);
  std::unique_lock lock(mutex_);
  if (!closed_) {
    block->next_free = std::exchange(remote_frees_, block);
  } else if (--blocks_in_use_ == 0) {
    lock.unlock();
    delete this;
  }
}

void BufferPool::collect() {
  std::unique_lock lock(mutex_);
  Block* block = std::exchange(remote_frees_, nullptr);
  lock.unlock();
  while (block != nullptr) recycle(std::exchange(block, block->next_free));
}

void BufferPool::close() {
  std::unique_lock lock(mutex_);
  while (remote_frees_ != nullptr) {
    recycle(std::exchange(remote_frees_, remote_frees_->next_free));
  }
  unmap_regions([](const Region&) { return true; });
  for (const std::unique_ptr<Region>& region : regions_) {
    if (region->key) transport_->unregister_memory(region->memory(), *region->key);
    region->key.reset();
  }
  owner_.disown();
  closed_ = true;
  if (blocks_in_use_ == 0) {
    lock.unlock();
    delete this;
  }
}

}  // namespace rpc::detail
