#include "lib/time/clock.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <fstream>
#include <string>

#include "lib/time/timespec.h"

namespace rpc::detail {
namespace {

// The kernel chooses another source when the counter drifts, differs between CPUs, or needs a
// hypervisor's corrections.
bool kernel_trusts_counter() {
  std::string source;
  std::ifstream("/sys/devices/system/clocksource/clocksource0/current_clocksource") >> source;
  return source == "tsc";
}

// NTP may slew the other clocks by several percent for a while, typically just after boot.
Duration unslewed_time() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_RAW, &time);
  return to_duration(time);
}

}  // namespace

Clock::Clock(VirtualClock* simulated) : simulated_(simulated) {
  if (simulated != nullptr) return;
  static const std::uint64_t kNsPerTick = calibrate();
  ns_per_tick_ = kNsPerTick;
}

std::string_view Clock::name() const {
  if (simulated_ != nullptr) return "simulated";
  return ns_per_tick_ != 0 ? "tsc" : "monotonic";
}

// Many machines reset the counter when they are suspended, and the kernel corrects only its own
// clocks. A step of under a millisecond is just the skew between two CPUs.
[[gnu::noinline]] Time Clock::continue_from(Time last) const {
  std::int64_t offset = offset_ns_;
  Duration behind = last - now();
  // The exchange fails if another thread has made the correction meanwhile.
  while (simulated_ == nullptr && behind > std::chrono::milliseconds(1) &&
         !offset_ns_.compare_exchange_strong(offset, offset + behind.count())) {
    behind = last - now();
  }
  return std::max(last, now());
}

std::uint64_t Clock::calibrate() {
  if (read_counter() == 0 || !kernel_trusts_counter()) return 0;
  struct Reading {
    Duration time{};
    std::uint64_t ticks = 0;
    std::uint64_t uncertainty = ~std::uint64_t{0};
  };
  // Keeps the fastest of several tries, which is one that no interrupt disturbed.
  const auto read_both = [] {
    Reading best;
    for (int attempt = 0; attempt < 16; ++attempt) {
      const std::uint64_t before = read_counter();
      const Duration time = unslewed_time();
      const std::uint64_t elapsed = read_counter() - before;
      if (elapsed < best.uncertainty) best = {time, before + elapsed / 2, elapsed};
    }
    return best;
  };
  // Readings are good to about 20 ns, so this span gives 10 parts in a million.
  constexpr auto kSpan = std::chrono::milliseconds(2);
  const Reading first = read_both();
  Reading last = first;
  while (last.time - first.time < kSpan) last = read_both();
  const double ns = std::chrono::duration<double, std::nano>(last.time - first.time).count();
  return static_cast<std::uint64_t>(
      std::ldexp(ns / static_cast<double>(last.ticks - first.ticks), kFractionBits));
}

}  // namespace rpc::detail
