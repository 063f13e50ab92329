// Message buffers.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "librpc/types.h"

namespace rpc {

namespace detail {
struct Block;
struct Access;
LIBRPC_API void retain(Block* block) noexcept;
LIBRPC_API void release(Block* block) noexcept;
}  // namespace detail

/// Owns the contiguous bytes of one message. Get one from `Endpoint::allocate`, `MsgBuf::wrap`
/// or `take_payload()`. It may move between threads and outlive its endpoint.
class LIBRPC_API MsgBuf {
 public:
  MsgBuf() = default;

  /// Wraps the application's own memory, so that it is sent without being copied into a pooled
  /// buffer. `memory` must stay valid and unchanged until `on_release` runs. `on_release` runs
  /// once, on whichever thread drops the last reference; once the buffer has been given to a call
  /// or a response, that is the endpoint's thread. `on_release` must not throw or use the endpoint.
  /// The library never writes to `memory`. If it is const, do not write to it through `data()` or
  /// `bytes()`.
  static MsgBuf wrap(Bytes memory, absl::AnyInvocable<void()> on_release = nullptr);

  MsgBuf(MsgBuf&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)),
        data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}

  MsgBuf& operator=(MsgBuf&& other) noexcept {
    MsgBuf moved(std::move(other));
    std::swap(block_, moved.block_);
    std::swap(data_, moved.data_);
    std::swap(size_, moved.size_);
    return *this;
  }

  MsgBuf(const MsgBuf&) = delete;
  MsgBuf& operator=(const MsgBuf&) = delete;

  ~MsgBuf() {
    if (block_ != nullptr) detail::release(block_);
  }

  std::byte* data() { return data_; }
  const std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::span<std::byte> bytes() { return {data_, size_}; }
  Bytes bytes() const { return {data_, size_}; }

  /// The largest size that `resize` accepts.
  std::size_t capacity() const;

  /// Changes the size and keeps the bytes in place. Throws `UsageError` beyond `capacity()`.
  void resize(std::size_t size);

 private:
  friend struct detail::Access;

  detail::Block* block_ = nullptr;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace rpc
