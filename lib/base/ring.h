// A growable ring buffer whose items are addressed by stable positions.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace rpc::detail {

/// Positions count every item ever pushed, and wrap at 2^32. Unlike std::deque, an unused ring
/// holds no memory, and a ring in a steady state does not allocate.
template <typename T>
class Ring {
 public:
  explicit Ring(std::uint32_t first_position = 0) : begin_(first_position), end_(first_position) {}

  bool empty() const { return begin_ == end_; }
  std::uint32_t size() const { return end_ - begin_; }
  std::uint32_t begin_position() const { return begin_; }
  std::uint32_t end_position() const { return end_; }

  T& operator[](std::uint32_t position) { return items_[position & mask_]; }
  const T& operator[](std::uint32_t position) const { return items_[position & mask_]; }
  T& front() { return (*this)[begin_]; }
  /// Where the next item will be, unless the ring has to grow.
  const T* next_place() const { return items_.get() + (end_ & mask_); }

  void push_back(const T& item) {
    if (size() == capacity_) [[unlikely]] {
      grow();
    }
    (*this)[end_++] = item;
  }

  /// Indexes the ring until it grows. A loop can keep it in registers across stores of bytes.
  struct View {
    T& operator[](std::uint32_t position) const { return items[position & mask]; }

    T* items;
    std::uint32_t mask;
  };
  View view() { return {items_.get(), mask_}; }

  /// This many places after the last item may be filled, and then added with `push_until`.
  std::uint32_t room() const { return capacity_ - size(); }
  void push_until(std::uint32_t position) { end_ = position; }

  void pop_front() { ++begin_; }
  void pop_until(std::uint32_t position) { begin_ = position; }

  void free_if_empty() {
    if (!empty()) return;
    items_.reset();
    capacity_ = mask_ = 0;
  }

 private:
  [[gnu::noinline]] void grow() {
    const std::uint32_t capacity = capacity_ == 0 ? 2 : 2 * capacity_;
    auto items = std::make_unique<T[]>(capacity);
    for (std::uint32_t position = begin_; position != end_; ++position) {
      items[position & (capacity - 1)] = (*this)[position];
    }
    items_ = std::move(items);
    capacity_ = capacity;
    mask_ = capacity - 1;
  }

  std::unique_ptr<T[]> items_;
  std::uint32_t capacity_ = 0;
  std::uint32_t mask_ = 0;
  std::uint32_t begin_;
  std::uint32_t end_;
};

}  // namespace rpc::detail
