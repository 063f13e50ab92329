// The bytes of a message that the library holds.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "lib/memory/access.h"
#include "lib/memory/buffer_pool.h"
#include "librpc/msgbuf.h"

namespace rpc::detail {

/// A block, or a few bytes in place, which spares a small call the pool and a cache line.
class Payload {
 public:
  using Small = std::array<std::byte, 48>;

  Payload() = default;

  /// The size must be within the limit on messages.
  explicit Payload(MsgBuf&& buffer) : size_(static_cast<std::uint32_t>(buffer.size())) {
    block_ = Access::extract(std::move(buffer));
  }

  Payload(Payload&& other) noexcept { *this = std::move(other); }

  Payload& operator=(Payload&& other) noexcept {
    reset();
    block_ = std::exchange(other.block_, nullptr);
    size_ = std::exchange(other.size_, 0);
    if (block_ == nullptr) small_ = other.small_;
    return *this;
  }

  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;
  ~Payload() { reset(); }

  static bool needs_block(std::size_t size) { return size > sizeof(Small); }

  /// Pieces of a fixed size, which may overlap, cost less than a call of memcpy.
  static void copy_small(Bytes bytes, Small& to) {
    const auto copy_piece = [&]<std::size_t Size>(std::size_t offset) {
      std::memcpy(&to[offset], &bytes[offset], Size);
    };
    static_assert(sizeof(Small) <= 3 * std::size_t{16});
    const std::size_t size = bytes.size();
    if (size >= 16) [[likely]] {
      copy_piece.operator()<16>(0);
      copy_piece.operator()<16>((size - 16) / 2);
      copy_piece.operator()<16>(size - 16);
    } else if (size >= 8) {
      copy_piece.operator()<8>(0);
      copy_piece.operator()<8>(size - 8);
    } else if (size >= 4) {
      copy_piece.operator()<4>(0);
      copy_piece.operator()<4>(size - 4);
    } else if (size != 0) {
      copy_piece.operator()<1>(0);
      copy_piece.operator()<1>(size / 2);
      copy_piece.operator()<1>(size - 1);
    }
  }

  /// Fills an empty payload. It takes over `block`, which is null unless `needs_block`.
  void copy_from(Bytes bytes, Block* block) {
    size_ = static_cast<std::uint32_t>(bytes.size());
    if (block == nullptr) return copy_small(bytes, small_);
    block_ = block;
    std::memcpy(block->data, bytes.data(), bytes.size());
  }

  /// `to` must have room for a whole `Small`, even if the payload is shorter.
  void copy_to(std::byte* to) const {
    if (block_ == nullptr) [[likely]] {
      std::memcpy(to, small_.data(), sizeof(small_));
    } else if (size_ != 0) {
      std::memcpy(to, block_->data, size_);
    }
  }

  void reset() {
    size_ = 0;
    if (block_ != nullptr) [[unlikely]] {
      release_inline(std::exchange(block_, nullptr));
    }
  }

  std::uint32_t size() const { return size_; }
  Bytes bytes() const { return {block_ != nullptr ? block_->data : small_.data(), size_}; }
  Block* block() const { return block_; }

 private:
  Block* block_ = nullptr;
  std::uint32_t size_ = 0;
  Small small_{};
};

}  // namespace rpc::detail
