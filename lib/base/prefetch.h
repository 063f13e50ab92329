#pragma once

#include <cstddef>
#include <cstdint>

namespace rpc::detail {

/// Starts to fetch the cache lines at `address`, and does not wait for them. Any address is safe.
inline void prefetch(const void* address, std::size_t bytes = 1) {
  constexpr std::size_t kLineBytes = 64;
  for (std::size_t offset = 0; offset < bytes; offset += kLineBytes) {
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + offset));
  }
  // GCC drops calls to a function that only prefetches, since it has no visible effect.
  asm volatile("");
}

template <typename T>
void prefetch_object(const T& object) {
  prefetch(&object, sizeof(T));
}

}  // namespace rpc::detail
