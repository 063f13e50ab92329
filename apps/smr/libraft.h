// Includes libraft, and allocates memory whose ownership can be passed to it.
#pragma once

#include <librpc/types.h>

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>

// In 0.17.7 the header checks its ABI with assertions that are not valid C++.
#define _Static_assert(...)  // NOLINT(bugprone-reserved-identifier)
extern "C" {
#include <raft.h>
}
#undef _Static_assert

namespace apps::smr {

/// The memory is zeroed.
template <typename T>
T* raft_new(std::size_t count = 1) {
  void* memory = raft_calloc(std::max<std::size_t>(count, 1), sizeof(T));
  if (memory == nullptr) throw std::bad_alloc();
  return static_cast<T*>(memory);
}

inline raft_buffer raft_copy(rpc::Bytes bytes) {
  auto* copy = raft_new<std::byte>(bytes.size());
  std::copy(bytes.begin(), bytes.end(), copy);
  return {copy, bytes.size()};
}

inline std::span<std::byte> bytes_of(const raft_buffer& buffer) {
  return {static_cast<std::byte*>(buffer.base), buffer.len};
}

}  // namespace apps::smr
