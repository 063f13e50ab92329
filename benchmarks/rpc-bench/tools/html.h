// Reports as one page that needs no network.
#pragma once

#include <span>
#include <string>

#include "benchmarks/rpc-bench/tools/saved_report.h"

namespace rpc::bench {

/// Throws if the program was built without Chart.js.
std::string to_html(std::span<const SavedReport> reports);

}  // namespace rpc::bench
