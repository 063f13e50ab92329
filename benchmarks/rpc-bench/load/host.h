// What a worker needs from whatever runs it: a thread of a process, or a simulated host.
#pragma once

#include <cstdint>
#include <string>

#include "benchmarks/rpc-bench/run/timeline.h"

namespace rpc::bench {

/// The points of a run at which all threads wait for each other.
enum class Stage : std::uint8_t {
  kListening,
  kConnected,
  /// It has measured all that it has to.
  kMeasured,
  /// It was stopped, and has no call outstanding.
  kDrained,
};

/// Each method is called on the worker's thread, but `spend` wherever handlers run.
class WorkerHost {
 public:
  virtual ~WorkerHost() = default;

  virtual void reached(Stage stage) = 0;
  virtual void sampled(Sample sample) = 0;
  /// The run cannot go on.
  virtual void failed(const std::string& reason) = 0;

  /// Keeps an event loop busy, or puts one of the library's workers to sleep.
  virtual void spend(Duration time) = 0;
  /// How long the thread has waited for a CPU so far.
  virtual CpuWait cpu_wait() = 0;
};

}  // namespace rpc::bench
