#include "benchmarks/peers/driver/distance.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <vector>

#include "report/environment.h"

namespace rpc::peers {
namespace {

double line_round_trip_ns(const CpuPair& cpus) {
  constexpr int kBatches = 15;
  constexpr int kTripsPerBatch = 200;
  struct alignas(128) Line {
    std::atomic<bool> is_away = false;
  } line;
  const auto pass_when = [&line](bool away) {
    while (line.is_away.load(std::memory_order_acquire) != away) {
    }
    line.is_away.store(!away, std::memory_order_release);
  };
  const auto play = [&](bool away) {
    bench::pin_this_thread({cpus[away ? 0 : 1]});
    std::array<double, kBatches> trip_ns{};
    for (double& result : trip_ns) {
      const auto start = std::chrono::steady_clock::now();
      for (int trip = 0; trip < kTripsPerBatch; ++trip) pass_when(away);
      const std::chrono::duration<double, std::nano> taken =
          std::chrono::steady_clock::now() - start;
      result = taken.count() / kTripsPerBatch;
    }
    std::ranges::sort(trip_ns);
    return trip_ns[kBatches / 2];
  };
  // Pinning is tried first, because one side would spin for ever if the other failed to start.
  for (const int cpu : cpus)
    std::async(std::launch::async, bench::pin_this_thread, std::vector<int>{cpu}).get();
  std::future<double> partner = std::async(std::launch::async, play, true);
  const double round_trip = std::async(std::launch::async, play, false).get();
  partner.get();
  return round_trip;
}

}  // namespace

Distance probe_distance(const CpuPair& cpus, double far_ns) {
  return line_round_trip_ns(cpus) < far_ns ? Distance::kNear : Distance::kFar;
}

}  // namespace rpc::peers
