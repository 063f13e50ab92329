// What limited a run, and what to try. docs/why-slow.md gives each rule.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/records.h"

namespace rpc::bench {

struct Finding {
  /// Stable, for scripts.
  std::string_view code;
  std::string message;
  /// The figures that led to it.
  std::vector<Fact> evidence;
};

std::vector<Finding> find_limits(const RunRecord& run);

}  // namespace rpc::bench
