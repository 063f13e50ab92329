// Copies bytes, and loads and stores wire structs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "lib/base/branch.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Returns the end of the copy. GCC 12 turns `std::ranges::copy` from const bytes into a loop, and
/// `memcpy` may not be given the null pointer of an empty span.
inline std::byte* copy_bytes(Bytes from, std::byte* to) {
  return std::copy(from.begin(), from.end(), to);
}

/// Like `copy_bytes`, for sizes that are usually small. A few moves from each end, which may
/// overlap in the middle, cost less than a call to `memcpy`.
inline void copy_short(Bytes from, std::byte* to) {
  // On a branch that it thinks is rare, GCC turns a larger move into a slow `rep movs`.
  constexpr std::size_t kMove = 16;
  const auto copy_both_ends = [&](std::size_t index) {
    const std::size_t near_end = from.size() - (index + 1) * kMove;
    std::memcpy(to + index * kMove, from.data() + index * kMove, kMove);
    std::memcpy(to + near_end, from.data() + near_end, kMove);
  };
  if (usually(from.size() - kMove <= kMove)) return copy_both_ends(0);
  if (from.size() - kMove > 7 * kMove) return static_cast<void>(copy_bytes(from, to));
  copy_both_ends(0);
  copy_both_ends(1);
  if (from.size() > 4 * kMove) copy_both_ends(2);
  if (from.size() > 6 * kMove) copy_both_ends(3);
}

inline bool lies_within(Bytes part, Bytes whole) {
  const auto address = [](Bytes bytes) { return reinterpret_cast<std::uintptr_t>(bytes.data()); };
  const std::size_t offset = address(part) - address(whole);
  return offset <= whole.size() && part.size() <= whole.size() - offset;
}

/// Copies, because the bytes may be unaligned, or in memory that a peer can still write.
template <typename T>
T load(const std::byte* bytes) {
  static_assert(std::has_unique_object_representations_v<T>);
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

/// Returns the end of the copy.
template <typename T>
std::byte* store(std::byte* bytes, const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  std::memcpy(bytes, &value, sizeof(T));
  return bytes + sizeof(T);
}

template <typename T>
Bytes bytes_of(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace rpc::detail
