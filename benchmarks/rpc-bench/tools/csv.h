// Reports as a table.
#pragma once

#include <span>
#include <string>

#include "benchmarks/rpc-bench/tools/saved_report.h"

namespace rpc::bench {

/// A header, and a row for each report: results, then settings, then the environment. Text that a
/// spreadsheet would take for a formula gets an apostrophe in front.
std::string to_csv(std::span<const SavedReport> reports);

}  // namespace rpc::bench
