#pragma once

#include <cstddef>

namespace rpc::detail {

/// Starts to fetch every cache line of an object. It reads nothing, and so does not wait.
template <typename T>
void prefetch_object(const T& object) {
  constexpr std::size_t kLineBytes = 64;
  for (std::size_t offset = 0; offset < sizeof(T); offset += kLineBytes) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(&object) + offset);
  }
}

}  // namespace rpc::detail
