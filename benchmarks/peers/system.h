// Chooses the two CPUs of a measurement.
#pragma once

#include <sched.h>

#include <array>
#include <stdexcept>
#include <string>
#include <vector>

#include "benchmarks/common/checked.h"

namespace rpc::peers {

using bench::checked;

/// The CPU of the server, then that of the client.
using CpuPair = std::array<int, 2>;

/// Returns the two CPUs that were `given`, or else the first two that this process may use.
inline CpuPair choose_cpus(const std::vector<int>& given) {
  if (!given.empty()) {
    if (given[0] == given[1]) throw std::runtime_error("both sides spin, so --cpus must differ");
    return {given[0], given[1]};
  }
  cpu_set_t allowed;
  checked(sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
  CpuPair pair{};
  std::size_t found = 0;
  for (int cpu = 0; cpu < CPU_SETSIZE && found < pair.size(); ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) pair[found++] = cpu;
  }
  if (found < pair.size()) throw std::runtime_error("both sides spin, so this needs two CPUs");
  return pair;
}

}  // namespace rpc::peers
