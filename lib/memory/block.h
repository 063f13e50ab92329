// The reference-counted memory behind a MsgBuf, and behind each message that the library holds.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace rpc::detail {

class BufferPool;
class Region;

/// The reference count is not atomic, so a block with several references must have all of them on
/// its endpoint's thread.
struct Block {
  std::byte* data = nullptr;
  /// Null for memory from the heap or from the application.
  BufferPool* pool = nullptr;
  Block* next_free = nullptr;
  Region* region = nullptr;
  std::size_t capacity = 0;
  std::uint32_t references = 0;
  std::uint8_t size_class = 0;
};

/// A block from the heap, with one reference. `on_release` runs when it is freed. Any thread.
Block* allocate_on_heap(std::size_t size, absl::AnyInvocable<void()> on_release = nullptr);

}  // namespace rpc::detail
