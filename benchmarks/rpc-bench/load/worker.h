// One thread's part in a run. It is driven by its endpoint's events alone, so that the same code
// runs in real and in simulated time.
#pragma once

#include <librpc/endpoint.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/load/client.h"
#include "benchmarks/rpc-bench/load/connections.h"
#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "benchmarks/rpc-bench/load/responder.h"
#include "report/records.h"

namespace rpc::bench {

enum class Ending : std::uint8_t {
  /// Outstanding calls are waited for.
  kInOrder,
  /// They are forgotten.
  kInterrupted,
  /// They count as failed.
  kFailed,
};

/// Use it on its endpoint's thread, and destroy the endpoint first.
class Worker {
 public:
  Worker(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host);

  /// Each leads to the next `Stage`.
  void connect(const std::vector<std::string>& addresses) { connections_.connect(addresses); }
  void start();
  void stop(Ending ending);

  ThreadRecord record() const;

 private:
  enum class Phase : std::uint8_t { kBefore, kMeasuring, kAfter };

  void begin_measuring();
  void schedule_sample();
  void take_sample();
  void end_measuring(const Tally& now);
  void on_drained();
  Tally totals() const;

  Endpoint& endpoint_;
  const Plan& plan_;
  const ThreadPlan& thread_;
  WorkerHost& host_;
  Tally tally_;
  Responder responder_;
  Connections connections_;
  /// Null if it only serves.
  std::unique_ptr<Client> client_;

  Phase phase_ = Phase::kBefore;
  bool stopped_ = false;
  bool drained_ = false;
  std::uint64_t samples_ = 0;
  Tally at_begin_;
  Tally at_last_sample_;
  /// Totals at the beginning while it measures, and what was measured afterwards.
  ThreadRecord measured_;
};

/// The options of one thread's endpoint.
Options endpoint_options(SettingTexts settings, const Plan& plan, ThreadId id);

}  // namespace rpc::bench
