// Gathers what the threads of a run report: their progress, samples, records and errors.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>

#include "benchmarks/rpc-bench/cluster/messages.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "report/report.h"

namespace rpc::bench {

/// Receives each interval of the time series, merged over the threads, and the time of its end.
using OnSample = std::function<void(const Sample& sample, Duration time)>;

/// One element of a report's `samples`.
Json sample_json(const Sample& sample, Duration time);

class Collector {
 public:
  /// With `only_process`, the time series covers just that process.
  Collector(const Plan& plan, OnSample on_sample, std::optional<int> only_process = {});

  void add(int process, Message message);
  void fail(std::string error) { run_.errors.push_back(std::move(error)); }
  bool has_failed() const { return !run_.errors.empty(); }

  /// The processes that have yet to reach `stage`, and still can.
  std::vector<int> behind(Stage stage) const;

  /// A check that is cheap enough for the simulator to make after every event.
  bool all_reached(Stage stage) const {
    return reached_[static_cast<std::size_t>(stage)] >= addresses_.size();
  }

  /// The order to work towards `stage`. After an error, a drain does not wait for calls.
  Advance order(Stage stage) const;

  /// Gives up the processes' records and the errors.
  RunRecord take();

 private:
  /// How many threads have reached each stage.
  using StageCounts = std::array<std::size_t, 5>;

  struct Progress {
    StageCounts reached = {};
    bool has_ended = false;
  };

  struct PartialSample {
    Sample merged;
    std::int64_t threads = 0;
    Duration total_elapsed{};
  };

  void add_sample(const Sample& sample);

  const Plan& plan_;
  const OnSample on_sample_;
  const std::optional<int> only_process_;
  StageCounts reached_ = {};
  std::vector<Progress> progress_;
  std::vector<std::string> addresses_;
  std::map<std::uint64_t, PartialSample> partial_samples_;
  Duration time_{};
  RunRecord run_;
};

/// Adds an error for corrupted, repeated or lost calls. `run` must hold every process.
void check_calls(RunRecord& run);

}  // namespace rpc::bench
