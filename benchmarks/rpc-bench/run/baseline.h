// The bare echo of --baseline, which shows what the machine and the transport can do with no RPC.
#pragma once

#include <algorithm>

#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "report/report.h"

namespace rpc::bench {

/// The load of one caller of the main traffic, scaled down to what an echo can carry.
struct EchoLoad {
  static constexpr Duration kLongest = std::chrono::seconds(2);

  explicit EchoLoad(const Plan& plan)
      : message_bytes(std::max<std::size_t>(plan.traffic[0].largest_message(), 1)),
        in_flight(std::min(plan.traffic[0].batch_size * plan.traffic[0].concurrency, 128)),
        warmup(std::min(plan.warmup, kLongest)),
        measured(std::min(plan.measured.value_or(kLongest), kLongest)) {}

  /// A message that exceeds a datagram is sent one way, in pieces, and is not echoed.
  std::size_t message_bytes;
  int in_flight;
  Duration warmup;
  Duration measured;
};

/// A report's `baseline`, from the `results` of an echo.
Json baseline_json(const std::string& method, Json results);

/// Runs the transport's rpc-floor program on the CPUs of the run's first two processes. It uses the
/// kernel or DPDK directly, but only within one machine. Returns null if none suits this run.
Json run_floor_program(const Config& config, const Plan& plan, const RunRecord& run);

}  // namespace rpc::bench
