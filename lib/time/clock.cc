#include "lib/time/clock.h"

#include <cmath>
#include <fstream>
#include <string>

namespace rpc::detail {
namespace {

// The kernel withdraws "tsc" from this list when the counter drifts or differs between CPUs.
bool kernel_trusts_counter() {
  std::ifstream sources("/sys/devices/system/clocksource/clocksource0/available_clocksource");
  for (std::string source; sources >> source;) {
    if (source == "tsc") return true;
  }
  return false;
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

std::uint64_t Clock::calibrate() {
  if (read_counter() == 0 || !kernel_trusts_counter()) return 0;
  struct Reading {
    std::chrono::steady_clock::time_point time;
    std::uint64_t ticks = 0;
    std::uint64_t uncertainty = ~std::uint64_t{0};
  };
  // Keeps the fastest of several tries, which is one that no interrupt disturbed.
  const auto read_both = [] {
    Reading best;
    for (int attempt = 0; attempt < 16; ++attempt) {
      const std::uint64_t before = read_counter();
      const auto time = std::chrono::steady_clock::now();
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
