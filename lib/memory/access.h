// Gives the library access to the private members of public types.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/memory/block.h"
#include "librpc/msgbuf.h"
#include "librpc/response.h"
#include "librpc/stream.h"
#include "librpc/transport.h"

namespace rpc::detail {

struct Access {
  /// Takes over an existing reference to `block`.
  static MsgBuf adopt(Block* block, std::size_t size) {
    MsgBuf buffer;
    buffer.block_ = block;
    buffer.data_ = block->data;
    buffer.size_ = size;
    return buffer;
  }

  static Block* block_of(const MsgBuf& buffer) { return buffer.block_; }

  /// Each of these two adds a reference. Endpoint's thread only.
  static MsgBuf share(const MsgBuf& buffer) {
    if (buffer.block_ == nullptr) return {};
    ++buffer.block_->references;
    return adopt(buffer.block_, buffer.size_);
  }
  static BodyHold hold(const MsgBuf& buffer, const std::optional<MemoryKey>& key) {
    BodyHold hold;
    hold.block_ = buffer.block_;
    hold.key_ = key;
    ++hold.block_->references;
    return hold;
  }

  /// Inline forms of assignment and reset, which save a function call for each packet of a message.
  /// `to` must be empty.
  static void copy_hold(const BodyHold& from, BodyHold& to) {
    to.block_ = from.block_;
    to.key_ = from.key_;
    if (to.block_ != nullptr) ++to.block_->references;
  }
  static void drop_hold(BodyHold& hold) {
    Block* const block = std::exchange(hold.block_, nullptr);
    if (block == nullptr) return;
    if (block->references == 1) return release(block);
    --block->references;
  }

  static RegisteredMemory to_registered(std::span<std::byte> bytes, std::shared_ptr<void> handle) {
    RegisteredMemory memory;
    memory.bytes_ = bytes;
    memory.handle_ = std::move(handle);
    return memory;
  }

  template <typename PublicStream>
  static PublicStream to_stream(std::shared_ptr<StreamState> state) {
    PublicStream stream;
    stream.handle_ = std::move(state);
    return stream;
  }

  template <typename PublicType>
  static auto& handle(PublicType& object) {
    return object.handle_;
  }

  template <typename PublicType>
  static auto& cold_state(PublicType& object) {
    return object.cold_state_;
  }

  template <typename PublicType>
  static auto& loop(PublicType& object) {
    return object.loop_;
  }

  template <typename PublicType>
  static auto& parts(PublicType& object) {
    return object.parts_;
  }

  /// Passes a response to `to` without moving it, since a move would copy a borrowed payload.
  static void forward(Response& response, Callback& to) {
    if (to) to(response.payload_, response.pool_, response.parts_ ? &*response.parts_ : nullptr);
  }
};

/// Copies `bytes` into `pool` if this thread owns it and it has room, otherwise to the heap.
MsgBuf copy_anywhere(BufferPool* pool, Bytes bytes);

/// Moves from `buffer`, which holds `payload`. If `buffer` is null, copies `payload` into a block
/// from `allocate(size)`. Returns nullopt if that allocation fails.
template <typename Allocate>
std::optional<MsgBuf> hold_payload(Bytes payload, MsgBuf* buffer, Allocate allocate) {
  if (buffer != nullptr) return std::move(*buffer);
  if (payload.empty()) return MsgBuf();
  Block* const block = allocate(payload.size());
  if (block == nullptr) return std::nullopt;
  copy_bytes(payload, block->data);
  return Access::adopt(block, payload.size());
}

}  // namespace rpc::detail
