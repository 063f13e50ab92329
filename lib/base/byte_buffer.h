// A growable byte buffer that keeps its memory for reuse.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>

#include "lib/base/branch.h"
#include "lib/base/bytes.h"

namespace rpc::detail {

/// Unlike std::vector, it does not zero the bytes that are about to be written.
class ByteBuffer {
 public:
  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  Bytes bytes() const { return {data_.get(), size_}; }

  /// Appends `size` uninitialized bytes, which the caller must fill in.
  std::byte* extend(std::size_t size) {
    if (rarely(size > capacity_ - size_)) reserve(std::max(size_ + size, 2 * capacity_));
    return data_.get() + std::exchange(size_, size_ + size);
  }
  void append(Bytes bytes) { copy_bytes(bytes, extend(bytes.size())); }

  [[gnu::noinline]] void reserve(std::size_t capacity) {
    if (capacity <= capacity_) return;
    auto larger = std::make_unique_for_overwrite<std::byte[]>(capacity);
    copy_bytes(bytes(), larger.get());
    data_ = std::move(larger);
    capacity_ = capacity;
  }

  void erase_front(std::size_t size) {
    size_ -= size;
    if (size != 0 && size_ != 0) std::memmove(data_.get(), data_.get() + size, size_);
  }

  /// Also frees the memory if the capacity exceeds `kept_bytes`.
  void clear(std::size_t kept_bytes) {
    size_ = 0;
    if (capacity_ <= kept_bytes) return;
    data_.reset();
    capacity_ = 0;
  }

  void swap(ByteBuffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

 private:
  std::unique_ptr<std::byte[]> data_;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace rpc::detail
