// The slots of one side of a session.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>

#include "lib/base/assert.h"

namespace rpc::detail {

/// A vector that stores a single item inline, since most sessions use one slot. Unlike
/// absl::InlinedVector, it needs no branch on each access to find its storage.
template <typename Slot>
class SlotTable {
 public:
  SlotTable() = default;
  SlotTable(const SlotTable&) = delete;
  SlotTable& operator=(const SlotTable&) = delete;
  ~SlotTable() { resize(0); }

  std::uint32_t size() const { return size_; }
  std::span<Slot> all() const { return {slots_, size_}; }

  Slot& operator[](std::uint32_t index) const {
    RPC_ASSERT(index < size_);
    return slots_[index];
  }

  /// The capacity is always the size, rounded up to a power of two.
  void resize(std::uint32_t size) {
    const std::uint32_t capacity = std::bit_ceil(size);
    const bool moves = capacity != std::bit_ceil(size_);
    while (size_ > size) slots_[--size_] = {};
    if (moves) move_to(capacity == 1 ? &first_ : new Slot[capacity]);
    size_ = size;
  }

 private:
  void move_to(Slot* slots) {
    std::ranges::move(all(), slots);
    if (slots_ != &first_) delete[] slots_;
    slots_ = slots;
  }

  Slot* slots_ = &first_;
  Slot first_{};
  /// Last, so that an owner can use the padding after it.
  std::uint32_t size_ = 0;
};

}  // namespace rpc::detail
