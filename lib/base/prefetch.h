#pragma once

#include <cstddef>
#include <cstdint>

namespace rpc::detail {

inline constexpr std::size_t kCacheLineBytes = 64;

/// Starts to fetch the cache lines at `address`, and does not wait for them. Any address is safe.
inline void prefetch(const void* address, std::size_t bytes = 1) {
  for (std::size_t offset = 0; offset < bytes; offset += kCacheLineBytes) {
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + offset));
  }
  // GCC drops calls to a function that only prefetches, since it has no visible effect.
  asm volatile("");
}

/// Like `prefetch`, but also takes the lines from other cores' caches, as a store would.
inline void prefetch_to_write(const void* address, std::size_t bytes = 1) {
  for (std::size_t offset = 0; offset < bytes; offset += kCacheLineBytes) {
    const std::uintptr_t line = reinterpret_cast<std::uintptr_t>(address) + offset;
#if defined(__x86_64__)
    // The compiler emits this instruction only with -mprfchw.
    asm volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(reinterpret_cast<void*>(line), 1);
#endif
  }
  asm volatile("");
}

template <typename T>
void prefetch_object(const T& object) {
  prefetch(&object, sizeof(T));
}

}  // namespace rpc::detail
