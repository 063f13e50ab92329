// A report as text for a terminal.
#pragma once

#include <string>
#include <string_view>

#include "report/report.h"

namespace rpc::bench {

/// The results and the findings.
std::string summarize(const Json& report);

/// The rate and latency of a report's `results`, or of one kind of traffic, with no line break.
std::string headline(const Json& results, std::string_view workload);

/// A line for one interval of a run in progress, which ended at `time`.
std::string progress_line(const Tally& interval, Duration time, std::string_view workload);

}  // namespace rpc::bench
