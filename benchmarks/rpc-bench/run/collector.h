// Gathers what the threads of a run report: their progress, samples, records and errors.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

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

  /// Starts to wait for `stage`, and returns the order for it. After an error, a drain does not
  /// wait for calls.
  Advance begin(Stage stage);

  /// For each process that can still reach the stage, how many of its threads have yet to.
  const std::map<int, std::size_t>& behind() const { return behind_; }

  /// Gives up the processes' records and the errors.
  RunRecord take();

 private:
  struct PartialSample {
    Sample merged;
    std::int64_t threads = 0;
    Duration total_elapsed{};
  };

  void add_sample(const Sample& sample);

  const Plan& plan_;
  const OnSample on_sample_;
  const std::optional<int> only_process_;
  std::optional<Stage> stage_;
  std::map<int, std::size_t> behind_;
  std::set<int> ended_;
  std::vector<std::string> addresses_;
  std::map<std::uint64_t, PartialSample> partial_samples_;
  Duration time_{};
  RunRecord run_;
};

/// Adds an error for corrupted, repeated or lost calls. `run` must hold every process.
void check_calls(RunRecord& run);

}  // namespace rpc::bench
