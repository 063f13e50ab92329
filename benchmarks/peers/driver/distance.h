// How far apart two CPUs are. A hypervisor may move them between cores that share a cache and
// cores that do not, which changes every figure severalfold.
#pragma once

#include <cstdint>

#include "benchmarks/peers/system.h"

namespace rpc::peers {

enum class Distance : std::uint8_t { kNear, kFar };

inline const char* name_of(Distance distance) {
  return distance == Distance::kNear ? "near" : "far";
}

/// Far if a cache line needs `far_ns` or more to go from one CPU to the other and back.
Distance probe_distance(const CpuPair& cpus, double far_ns);

}  // namespace rpc::peers
