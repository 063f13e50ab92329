// Leads the processes of a run through its stages.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/cluster/switchboard.h"
#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/run/collector.h"

namespace rpc::bench {

/// How long a process may send nothing. Its peers' own sessions get the first chance to fail.
Duration silence_limit(const Config& config);

class Conductor {
 public:
  /// `links` has one for each process. With `own_samples_only`, the time series is process 0's.
  Conductor(const Config& config, const Plan& plan, std::span<Link* const> links,
            bool own_samples_only, const OnPoint& on_point);

  RunRecord run();

 private:
  /// False if the run must end.
  bool await(Stage stage, std::optional<Duration> patience);
  void await_drain_briefly();
  void give_up_on_silent_ranks();
  void await_records();
  void handle_next();
  std::vector<int> behind(Stage stage) const;
  void note_error(const std::string& reason);

  const Plan& plan_;
  std::span<Link* const> links_;
  Duration start_timeout_;
  bool own_samples_only_;
  Switchboard board_;
  Collector collector_;
  std::vector<std::string> addresses_;
  /// For each process, how many of its threads have reached each stage.
  std::vector<std::array<std::size_t, 4>> progress_;
  std::vector<std::string> errors_;
  Ending ending_ = Ending::kInOrder;
};

}  // namespace rpc::bench
