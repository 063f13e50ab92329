// The stages of a run, and what a worker needs from the thread or simulated host that runs it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "report/records.h"

namespace rpc::bench {

/// The barriers of a run. No thread is told to advance until all have reached the stage before.
enum class Stage : std::uint8_t {
  kListening,
  kConnected,
  kMeasured,
  kDrained,   ///< The thread has stopped calling, and has no call outstanding.
  kReported,  ///< Its process has sent its record.
};

/// What happens to the calls that are outstanding when a worker stops.
enum class Drain : std::uint8_t { kWait, kForget, kCountAsFailed };

/// An order to work towards `stage`.
struct Advance {
  Stage stage = Stage::kConnected;
  /// For `kConnected`: the address of every thread, by `ThreadPlan::index`.
  std::vector<std::string> addresses = {};
  /// For `kDrained`.
  Drain drain = Drain::kWait;
};

/// One interval of the time series, for one thread or for several.
struct Sample {
  std::uint64_t index = 0;
  Tally tally = {};
  std::uint64_t rss_bytes = 0;
};

/// `spend` is called wherever handlers run, and the other methods on the worker's thread.
class WorkerHost {
 public:
  virtual ~WorkerHost() = default;

  virtual void reached(Stage stage) = 0;
  virtual void sampled(Sample sample) = 0;
  /// Reports an error that ends the run.
  virtual void failed(const std::string& reason) = 0;

  /// Uses up handler time: an event loop spins, and a worker thread of the library sleeps.
  virtual void spend(Duration time) = 0;
  /// How long the thread has waited for a CPU so far.
  virtual CpuWait cpu_wait() = 0;
};

}  // namespace rpc::bench
