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

/// Like `copy_bytes`, for sizes that are usually small. Two fixed-size copies, which may overlap,
/// cost less than a call to `memcpy`.
inline void copy_short(Bytes from, std::byte* to) {
  const auto copy_both_ends = [&](std::size_t piece) {
    std::memcpy(to, from.data(), piece);
    std::memcpy(to + from.size() - piece, from.data() + from.size() - piece, piece);
  };
  if (usually(from.size() - 16 <= 16)) return copy_both_ends(16);
  if (from.size() - 32 <= 32) return copy_both_ends(32);
  if (from.size() - 64 <= 64) return copy_both_ends(64);
  copy_bytes(from, to);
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
