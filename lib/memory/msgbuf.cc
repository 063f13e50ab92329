#include "librpc/msgbuf.h"

#include <algorithm>
#include <memory>

#include "lib/base/bytes.h"
#include "lib/base/text.h"
#include "lib/memory/access.h"
#include "lib/memory/buffer_pool.h"
#include "librpc/status.h"

namespace rpc {
namespace detail {
namespace {

/// The actual type of every Block whose `pool` is null.
struct ForeignBlock : Block {
  absl::AnyInvocable<void()> on_release;
  /// Null for the application's memory.
  std::unique_ptr<std::byte[]> owned = {};
};

ForeignBlock* make_foreign(std::byte* data, std::size_t size,
                           absl::AnyInvocable<void()> on_release) {
  return new ForeignBlock{{.data = data, .capacity = size, .references = 1}, std::move(on_release)};
}

}  // namespace

Block* allocate_on_heap(std::size_t size, absl::AnyInvocable<void()> on_release) {
  auto data = std::make_unique_for_overwrite<std::byte[]>(size);
  ForeignBlock* const block = make_foreign(data.get(), size, std::move(on_release));
  block->owned = std::move(data);
  return block;
}

MsgBuf copy_anywhere(BufferPool* pool, Bytes bytes) {
  if (bytes.empty()) return {};
  const bool is_usable = pool != nullptr && pool->owner().is_current();
  Block* block = is_usable ? pool->allocate(bytes.size()) : nullptr;
  if (block == nullptr) block = allocate_on_heap(bytes.size());
  copy_bytes(bytes, block->data);
  return Access::adopt(block, bytes.size());
}

void retain(Block* block) noexcept { ++block->references; }

void release(Block* block) noexcept {
  if (--block->references != 0) return;
  if (block->pool != nullptr) return block->pool->recycle_from_any_thread(block);
  const std::unique_ptr<ForeignBlock> foreign(static_cast<ForeignBlock*>(block));
  if (foreign->on_release) foreign->on_release();
}

}  // namespace detail

MsgBuf MsgBuf::wrap(Bytes memory, absl::AnyInvocable<void()> on_release) {
  // The library only reads a buffer that it is given to send.
  auto* data = const_cast<std::byte*>(memory.data());
  return detail::Access::adopt(detail::make_foreign(data, memory.size(), std::move(on_release)),
                               memory.size());
}

std::size_t MsgBuf::capacity() const { return block_ != nullptr ? block_->capacity : 0; }

void MsgBuf::resize(std::size_t size) {
  if (size > capacity()) {
    throw UsageError(
        detail::concat("cannot resize a MsgBuf to ", size, " bytes: its capacity is ", capacity()));
  }
  size_ = size;
}

}  // namespace rpc
