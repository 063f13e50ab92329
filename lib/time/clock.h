// The clock of an endpoint.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string_view>

#include "librpc/transport.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Reads the TSC where it is reliable, since that costs less than half of `clock_gettime`. Copies
/// agree with each other, on any thread.
class Clock {
 public:
  /// Uses the machine's clock if `simulated` is null.
  explicit Clock(VirtualClock* simulated);

  Time now() const {
    if (ns_per_tick_ != 0) [[likely]] {
      const auto scaled = static_cast<__uint128_t>(read_counter()) * ns_per_tick_;
      return Time(Duration(static_cast<std::int64_t>(scaled >> kFractionBits))) + offset();
    }
    if (simulated_ != nullptr) return simulated_->now();
    return Time(std::chrono::steady_clock::now().time_since_epoch()) + offset();
  }

  /// Call it when `now()` has gone below `last`, an earlier reading. Returns a time that is not.
  Time continue_from(Time last) const;

  /// Moves the machine's clock, for the whole process.
  static void shift(Duration by) { offset_ns_ += by.count(); }

  VirtualClock* simulated() const { return simulated_; }
  std::string_view name() const;

 private:
  static constexpr int kFractionBits = 32;

  static std::uint64_t read_counter() {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
  }

  static std::uint64_t calibrate();
  static Duration offset() { return Duration(offset_ns_.load(std::memory_order_relaxed)); }

  static inline std::atomic<std::int64_t> offset_ns_ = 0;

  /// Fixed point. Zero when the counter is not used.
  std::uint64_t ns_per_tick_ = 0;
  VirtualClock* simulated_;
};

}  // namespace rpc::detail
