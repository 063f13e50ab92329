// The memory that a long message is sent from, or received into.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lib/base/branch.h"
#include "lib/base/prefetch.h"
#include "lib/memory/access.h"
#include "lib/memory/buffer_pool.h"
#include "lib/memory/memory_registry.h"
#include "librpc/body.h"

namespace rpc::detail {

/// Where to look up the memory keys for one session's messages.
struct KeySources {
  const BufferPool& pool;
  const MemoryRegistry& registry;
  std::uint64_t session;
};

/// A scatter-gather list with memory keys. It keeps the memory alive and registered. Endpoint's
/// thread only.
class PieceList {
 public:
  /// The list must be empty.
  void assign(MsgBuf buffer, const KeySources& keys) {
    const Bytes bytes = buffer.bytes();
    if (bytes.empty()) return assign({}, std::move(buffer), keys);
    const Block& block = *Access::block_of(buffer);
    if (block.pool != &keys.pool) return assign({&bytes, 1}, std::move(buffer), keys);
    first_ = {buffer.bytes(), block.region->key};
    size_ = bytes.size();
    owner_ = std::move(buffer);
  }
  void assign(const Body& body, const KeySources& keys) {
    assign(body.pieces(), MsgBuf::wrap({}, [body] {}), keys);
  }
  void clear() {
    first_ = {};
    size_ = 0;
    several_.reset();
    owner_ = {};
  }

  std::size_t size() const { return size_; }
  std::span<const MemoryPiece> pieces() const {
    return several_ != nullptr ? several_->pieces : std::span(&first_, size_ != 0 ? 1 : 0);
  }

  /// Returns a reference that keeps the whole list's memory alive, and carries the key of `piece`.
  BodyHold hold(const MemoryPiece& piece) const { return Access::hold(owner_, piece.key); }

  /// The bytes from `offset`, which must be within the list, to the end of their piece.
  MemoryPiece rest_of_piece(std::size_t offset) const {
    if (usually(offset < first_.bytes.size())) return {first_.bytes.subspan(offset), first_.key};
    return rest_of_later_piece(offset);
  }

  /// Calls `visit(MemoryPiece)` for each part of a range, which must be within the list.
  template <typename Visit>
  void for_each_part(std::size_t offset, std::size_t size, Visit visit) const {
    while (size != 0) {
      const MemoryPiece rest = rest_of_piece(offset);
      const std::size_t taken = std::min(rest.bytes.size(), size);
      visit(MemoryPiece{rest.bytes.first(taken), rest.key});
      offset += taken;
      size -= taken;
    }
  }

  /// Prefetches the start of a range, if that is within the list.
  void prefetch_to_write(std::size_t offset, std::size_t bytes) const {
    constexpr std::size_t kMostBytes = 2048;
    if (offset >= size_) return;
    const std::span<std::byte> rest = rest_of_piece(offset).bytes;
    detail::prefetch_to_write(rest.data(), std::min({rest.size(), bytes, kMostBytes}));
  }

 private:
  struct Several {
    std::vector<MemoryPiece> pieces;
    /// The offset at which each piece ends.
    std::vector<std::size_t> ends;
  };

  void assign(std::span<const Bytes> pieces, MsgBuf owner, const KeySources& keys);
  MemoryPiece rest_of_later_piece(std::size_t offset) const;

  MemoryPiece first_{};
  std::size_t size_ = 0;
  /// All the pieces, or null for the usual list of one.
  std::unique_ptr<Several> several_;
  MsgBuf owner_;
};

}  // namespace rpc::detail
