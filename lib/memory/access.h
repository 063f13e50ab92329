// The library's way into the private parts of public types.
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
  /// Wraps one existing reference.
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

  /// These two do what assignment does, with no call for each packet of a message. `to` must be
  /// empty.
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

  /// Hands a response on with no move, which would copy a payload that it borrows.
  static void forward(Response& response, Callback& to) {
    if (to) to(response.payload_, response.pool_, response.parts_ ? &*response.parts_ : nullptr);
  }
};

/// A copy of `bytes`, in `pool` if it has room and is this thread's, otherwise on the heap.
MsgBuf copy_anywhere(BufferPool* pool, Bytes bytes);

/// Takes over `buffer`, which holds `payload`. If that is null, it copies `payload` into a block
/// from `allocate(size)`, and gives nothing if there is none.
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
