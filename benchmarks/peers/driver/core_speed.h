// How much of a core each CPU has. A virtual CPU is a hardware thread, and while the host runs
// another guest on its sibling it gets half of the core. That slows a program that computes, and
// hardly one that waits for cache misses, so it moves the ratios.
#pragma once

#include "benchmarks/peers/system.h"

namespace rpc::peers {

/// How many no-op instructions the slower of the two CPUs runs in a nanosecond.
double instructions_per_ns(const CpuPair& cpus);

}  // namespace rpc::peers
