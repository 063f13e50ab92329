// One thread's part in a run. It is driven by its endpoint's events alone, so that the same code
// runs in real and in simulated time.
#pragma once

#include <librpc/endpoint.h>

#include <cstdint>
#include <memory>

#include "benchmarks/rpc-bench/load/connections.h"
#include "benchmarks/rpc-bench/load/responder.h"

namespace rpc::bench {

/// Use it on its endpoint's thread, and destroy the endpoint first.
class Worker {
 public:
  Worker(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host);

  /// Starts the work towards a stage. The host is told when the stage is reached.
  void advance(const Advance& order);
  ThreadRecord record() const;

 private:
  void start();
  void stop(Drain drain);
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
  Responder responder_;
  Connections connections_;
  /// Null if the worker only serves.
  std::unique_ptr<Client> client_;

  bool measuring_ = false;
  bool stopped_ = false;
  bool drained_ = false;
  std::uint64_t samples_ = 0;
  Tally at_begin_;
  Tally at_last_sample_;
  /// Holds the starting totals during the measured time, and the differences after it.
  ThreadRecord measured_;
};

/// The options of one thread's endpoint.
Options endpoint_options(SettingTexts settings, const Plan& plan, ThreadId id);

}  // namespace rpc::bench
