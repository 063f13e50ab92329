// The figures of each session, and their distribution over the sessions of a run.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "report/report.h"

namespace rpc::bench {

struct SessionFigure {
  /// Its member in the report, and its label in the summary.
  const char* name;
  std::string_view label;
  /// Returns null if the figure does not apply to the session. `thread` gives the measured time.
  Json (*of)(const SessionRecord& session, const Tally& thread);
};

std::span<const SessionFigure> session_figures();

/// The percentiles of each figure over the sessions of the main traffic.
Json session_percentiles(const RunRecord& run);

/// Jain's index over the goodput of one traffic's sessions, or null if they carried nothing.
Json fairness(const RunRecord& run, std::string_view traffic);

/// The nearest-rank quantile. `values` must not be empty.
double quantile(std::vector<double> values, double fraction);

}  // namespace rpc::bench
