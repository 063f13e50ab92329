// The sizes to which the pool rounds its buffers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

namespace rpc::detail::size_class {

/// Size classes are multiples of a cache line, and from 512 bytes on there are eight for each power
/// of two. So rounding adds less than an eighth to all but the smallest sizes.
constexpr std::size_t kLineBits = 6;
constexpr std::size_t kPerDoubling = 8;

/// The smallest class that holds `size` bytes.
constexpr std::size_t of(std::size_t size) {
  const std::size_t lines = (std::max<std::size_t>(size, 1) - 1) >> kLineBits;
  const std::size_t shift = std::bit_width(lines / (2 * kPerDoubling));
  return shift * kPerDoubling + (lines >> shift);
}

constexpr std::size_t bytes(std::size_t index) {
  const std::size_t shift = std::max<std::size_t>(index / kPerDoubling, 1) - 1;
  return (index - shift * kPerDoubling + 1) << shift << kLineBits;
}

/// The upper limit of `max_message_bytes`.
constexpr std::size_t kLargestBytes = std::size_t{1} << 30;
constexpr std::size_t kCount = of(kLargestBytes) + 1;

}  // namespace rpc::detail::size_class
