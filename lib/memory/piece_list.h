// The memory that a long message is sent from, or received into.
#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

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
    assign({&bytes, bytes.empty() ? 0U : 1U}, std::move(buffer), keys);
  }
  void assign(const Body& body, const KeySources& keys) {
    assign(body.pieces(), MsgBuf::wrap({}, [body] {}), keys);
  }
  void clear() {
    pieces_.clear();
    ends_.clear();
    owner_ = {};
  }

  std::size_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  std::span<const MemoryPiece> pieces() const { return pieces_; }

  /// Returns a reference that keeps the whole list's memory alive, and carries the key of `piece`.
  BodyHold hold(const MemoryPiece& piece) const { return Access::hold(owner_, piece.key); }

  /// The bytes from `offset` to the end of its piece.
  std::size_t contiguous_from(std::size_t offset) const { return ends_[piece_at(offset)] - offset; }

  /// Calls `visit(MemoryPiece)` for each part of a range, which must be within the list.
  template <typename Visit>
  void for_each_part(std::size_t offset, std::size_t size, Visit visit) const {
    for (std::size_t index = piece_at(offset); size != 0; ++index) {
      const std::span<std::byte> rest = pieces_[index].bytes.last(ends_[index] - offset);
      const std::size_t taken = std::min(rest.size(), size);
      visit(MemoryPiece{rest.first(taken), pieces_[index].key});
      offset += taken;
      size -= taken;
    }
  }

  /// Prefetches the start of a range, if that is within the list.
  void prefetch_to_write(std::size_t offset, std::size_t bytes) const {
    constexpr std::size_t kMostBytes = 2048;
    if (offset >= size()) return;
    const std::size_t index = piece_at(offset);
    const std::span<std::byte> rest = pieces_[index].bytes.last(ends_[index] - offset);
    detail::prefetch_to_write(rest.data(), std::min({rest.size(), bytes, kMostBytes}));
  }

 private:
  std::size_t piece_at(std::size_t offset) const {
    return usually(offset < ends_.front())
               ? 0
               : std::ranges::upper_bound(ends_, offset) - ends_.begin();
  }

  void assign(std::span<const Bytes> pieces, MsgBuf owner, const KeySources& keys);

  absl::InlinedVector<MemoryPiece, 1> pieces_;
  /// The offset at which each piece ends.
  absl::InlinedVector<std::size_t, 1> ends_;
  MsgBuf owner_;
};

}  // namespace rpc::detail
