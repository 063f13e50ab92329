// The JSON report of a run. Summaries, tables and comparisons are all made from it.
#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "report/records.h"

namespace rpc::bench {

using Json = nlohmann::ordered_json;

inline constexpr int kSchemaVersion = 1;

/// The name of each `Source` in a report.
inline constexpr std::array<std::string_view, 5> kSourceNames{"default", "auto", "file", "env",
                                                              "flag"};

/// The report, in the format of report.schema.json. Its `samples` and `baseline` are left empty.
Json build_report(const RunRecord& run);

/// The counts, rates and percentiles of a report's `results`.
Json tally_json(const Tally& tally);

/// The `findings` of a report: what limited the run, and what to try. See docs/why-slow.md.
Json find_limits(const RunRecord& run);

/// Prints strict JSON, replacing bytes that are not UTF-8. An `indent` of -1 gives one line.
inline std::string to_json_text(const Json& document, int indent = 1) {
  return document.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace rpc::bench
