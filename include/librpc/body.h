// Bulk data that is sent alongside a message's payload, and stays in the application's memory. See
// docs/bulk.md.
#pragma once

#include <absl/functional/any_invocable.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "librpc/msgbuf.h"
#include "librpc/status.h"
#include "librpc/types.h"

namespace rpc {

/// The largest payload of a message that also has a body. Such a payload is called the header.
inline constexpr std::size_t kMaxHeaderBytes = 32 << 10;

/// A scatter-gather list: one sequence of bytes, stored in several pieces of memory. Use it through
/// the aliases `Body` and `Destination`.
///
/// Copying a list shares the memory and does not copy the bytes. Each copy may be used on a
/// different thread, and may outlive its endpoint.
template <typename Byte>
class ScatterList {
 public:
  using Piece = std::span<Byte>;

  ScatterList() = default;
  explicit ScatterList(Piece memory, absl::AnyInvocable<void()> on_release = nullptr) {
    append(memory, std::move(on_release));
  }
  explicit ScatterList(MsgBuf buffer) { append(std::move(buffer)); }

  ScatterList(const ScatterList& other)
      : list_(other.list_ != nullptr ? std::make_unique<List>(*other.list_) : nullptr) {}
  ScatterList& operator=(const ScatterList& other) {
    if (this != &other) *this = ScatterList(other);
    return *this;
  }
  ScatterList(ScatterList&&) noexcept = default;
  ScatterList& operator=(ScatterList&&) noexcept = default;

  /// Appends the application's own memory, which must stay valid until `on_release` runs.
  /// `on_release` runs once, on whichever thread drops the last reference, which a copy of this
  /// list or a transfer may hold. From then on no packet, device or peer touches the memory.
  /// `on_release` must not throw or use the endpoint.
  void append(Piece memory, absl::AnyInvocable<void()> on_release = nullptr) {
    if (on_release) add_owner(MsgBuf::wrap({}, std::move(on_release)));
    add_piece(memory);
  }

  /// Appends the bytes of `buffer`, and takes ownership of it.
  void append(MsgBuf buffer) {
    add_piece(buffer.bytes());
    add_owner(std::move(buffer));
  }

  void append(ScatterList other) {
    if (other.list_ == nullptr) return;
    for (const Piece piece : other.pieces()) add_piece(piece);
    for (auto& owner : other.list_->owners) list().owners.push_back(std::move(owner));
  }

  std::size_t size() const { return empty() ? 0 : list_->ends.back(); }
  bool empty() const { return pieces().empty(); }

  /// Returns the pieces in order. No piece is empty.
  std::span<const Piece> pieces() const {
    return list_ != nullptr ? list_->pieces : std::span<const Piece>();
  }

  /// Returns `count` bytes starting at `offset`, without copying them. The slice keeps all of this
  /// list's memory referenced. Throws `UsageError` if the range extends past the end.
  ScatterList<const std::byte> slice(std::size_t offset, std::size_t count) const {
    if (offset > size() || count > size() - offset) {
      throw UsageError("a slice reaches past the end of its body");
    }
    ScatterList<const std::byte> part;
    if (count == 0) return part;
    part.list().owners = list_->owners;
    const std::vector<std::size_t>& ends = list_->ends;
    for (auto index = std::ranges::upper_bound(ends, offset) - ends.begin(); part.size() < count;
         ++index) {
      const Piece rest = pieces()[index].last(ends[index] - offset - part.size());
      part.add_piece(rest.first(std::min(rest.size(), count - part.size())));
    }
    return part;
  }

  /// Copies the pieces, in order, into `out`. Throws `UsageError` if `out` is too small.
  void copy_to(std::span<std::byte> out) const {
    if (out.size() < size()) throw UsageError("a body does not fit the memory to copy it to");
    std::byte* next = out.data();
    for (const Piece piece : pieces()) next = std::copy(piece.begin(), piece.end(), next);
  }

 private:
  template <typename>
  friend class ScatterList;

  struct List {
    std::vector<Piece> pieces;
    /// The offset at which each piece ends.
    std::vector<std::size_t> ends;
    std::vector<std::shared_ptr<const MsgBuf>> owners;
  };

  List& list() { return *(list_ != nullptr ? list_ : list_ = std::make_unique<List>()); }

  void add_owner(MsgBuf buffer) {
    list().owners.push_back(std::make_shared<const MsgBuf>(std::move(buffer)));
  }

  void add_piece(Piece piece) {
    if (piece.empty()) return;
    const std::size_t end = size() + piece.size();
    list().ends.push_back(end);
    list().pieces.push_back(piece);
  }

  /// Null while nothing has been added, since most messages have no body.
  std::unique_ptr<List> list_;
};

/// Bulk data to send, or that has been received. Memory in a body that is being sent must not be
/// modified.
using Body = ScatterList<const std::byte>;

/// The memory into which a body is received. The pieces are filled in order.
using Destination = ScatterList<std::byte>;

/// A shared handle to memory that an endpoint's transport can access without a copy. This benefits
/// any body, destination or wrapped buffer inside the memory, for as long as a handle exists. A
/// handle may be destroyed on any thread, and may outlive its endpoint.
class RegisteredMemory {
 public:
  RegisteredMemory() = default;

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  friend struct detail::Access;

  std::span<std::byte> bytes_;
  std::shared_ptr<void> handle_;
};

}  // namespace rpc
