#include "benchmarks/rpc-bench/load/patterns.h"

#include <array>

namespace rpc::bench {

std::span<const TrafficPattern> traffic_patterns() {
  static constexpr auto kPatterns = std::to_array<TrafficPattern>({
      {"all_to_all", [](int, int, ProcessCounts) { return true; }},
      {"incast",
       [](int from, int to, ProcessCounts counts) {
         return from >= counts.servers && to < counts.servers;
       }},
      {"fan_out", [](int from, int, ProcessCounts) { return from == 0; }},
      {"pairs", [](int from, int to, ProcessCounts) { return from % 2 == 1 && to == from - 1; }},
      {"ring",
       [](int from, int to, ProcessCounts counts) { return to == (from + 1) % counts.processes; }},
  });
  return kPatterns;
}

}  // namespace rpc::bench
