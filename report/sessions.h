// Figures over all the sessions of a run.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "report/records.h"

namespace rpc::bench {

/// Numbers in order.
class Distribution {
 public:
  Distribution() = default;
  explicit Distribution(std::vector<double> values);

  std::size_t size() const { return values_.size(); }

  /// The nearest-rank value. There must be some.
  double quantile(double fraction) const;

  /// Jain's index: 1 if all are equal, 1/n if one has everything. Unset if all are zero.
  std::optional<double> fairness() const;

 private:
  std::vector<double> values_;
};

/// The goodput of each session that carries one kind of calls.
Distribution session_goodputs_gbps(const RunRecord& run, std::string_view traffic);

struct SessionFigure {
  /// As in the report.
  std::string_view name;
  /// For a person, with the unit.
  std::string_view label;
  Distribution values;
};

/// Goodput, pacing rate, window, round trip and limited times of the main traffic. All but goodput
/// are those of the side that sends more. Only paced sessions have a rate.
std::vector<SessionFigure> session_figures(const RunRecord& run);

/// The kinds of calls that the run made, in the order of their first threads. The first is the
/// workload's main one.
std::vector<std::string_view> traffic_names(const RunRecord& run);

}  // namespace rpc::bench
