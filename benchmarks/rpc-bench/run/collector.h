// Gathers what the threads of a run report into its record.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/run/timeline.h"
#include "report/records.h"

namespace rpc::bench {

using OnPoint = std::function<void(const SamplePoint&)>;

class Collector {
 public:
  Collector(std::size_t threads, OnPoint on_point)
      : timeline_(threads), on_point_(std::move(on_point)) {}

  void add(const Sample& sample) {
    if (timeline_.add(sample) && on_point_) on_point_(timeline_.points().back());
  }
  void add(ProcessRecord process) { processes_.push_back(std::move(process)); }

  /// The record, with no workload or configuration.
  RunRecord take(std::vector<std::string> errors);

 private:
  Timeline timeline_;
  OnPoint on_point_;
  std::vector<ProcessRecord> processes_;
};

/// Adds an error for corrupted, repeated and lost calls. `run` must hold every process.
void check_calls(RunRecord& run);

}  // namespace rpc::bench
