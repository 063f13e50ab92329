// Time arithmetic that saturates instead of overflowing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "librpc/types.h"

namespace rpc::detail {

/// A negative delay counts as none.
constexpr Time after(Time start, Duration delay) {
  return delay >= kNever - start ? kNever : start + std::max(delay, Duration::zero());
}

/// The time left until `deadline`: never negative, and `Duration::max()` for `kNever`.
constexpr Duration until(Time deadline, Time now) {
  return deadline == kNever ? Duration::max() : std::max(deadline, now) - now;
}

/// Clamps to a 32-bit count of nanoseconds, which holds about four seconds.
constexpr std::uint32_t saturated_ns(Duration duration) {
  const auto ns = static_cast<std::uint32_t>(duration.count());
  if (ns == duration.count()) [[likely]] {
    return ns;
  }
  return duration.count() < 0 ? 0 : std::numeric_limits<std::uint32_t>::max();
}

}  // namespace rpc::detail
