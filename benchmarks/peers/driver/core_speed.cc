#include "benchmarks/peers/driver/core_speed.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "report/environment.h"

namespace rpc::peers {
namespace {

double instructions_per_ns_on(int cpu) {
  constexpr int kInstructionsPerTurn = 400;
  constexpr int kTurns = 20'000;
  bench::pin_this_thread({cpu});
  const auto start = std::chrono::steady_clock::now();
  for (int turn = 0; turn < kTurns; ++turn) {
    asm volatile(".rept %c0\nnop\n.endr" : : "i"(kInstructionsPerTurn));
  }
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
  return kInstructionsPerTurn * kTurns / taken.count();
}

}  // namespace

double instructions_per_ns(const CpuPair& cpus) {
  std::future<double> first = std::async(std::launch::async, instructions_per_ns_on, cpus[0]);
  std::future<double> second = std::async(std::launch::async, instructions_per_ns_on, cpus[1]);
  return std::min(first.get(), second.get());
}

}  // namespace rpc::peers
