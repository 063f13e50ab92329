// The bare echo of --baseline, which shows what the machine and the transport can do with no RPC.
#pragma once

#include <cstddef>
#include <optional>

#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "report/records.h"

namespace rpc::bench {

/// One caller's load, as datagrams.
struct EchoLoad {
  explicit EchoLoad(const Plan& plan);

  /// The larger of a request and a response. One over a datagram goes one way, in pieces.
  std::size_t message_bytes;
  int in_flight;
  Duration warmup;
  Duration measured;
};

/// Runs the rpc-floor program of the run's transport between the CPUs of its first two processes.
/// Those programs use the kernel or DPDK directly, but only within one machine. Returns nothing if
/// there is none for this run.
std::optional<Baseline> run_floor_program(const Config& config, const Plan& plan,
                                          const RunRecord& run);

}  // namespace rpc::bench
