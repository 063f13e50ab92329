// The report of a run, in the format of report.schema.json.
#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "report/records.h"

namespace rpc::bench {

using Json = nlohmann::ordered_json;

inline constexpr int kSchemaVersion = 1;

/// How a report spells each `Source`.
inline constexpr std::array<std::string_view, 5> kSourceNames{"default", "auto", "file", "env",
                                                              "flag"};

/// Works out the results and the findings.
Json build_report(const RunRecord& run);

/// Throws `std::exception` unless `text` is JSON, nested no deeper than any report.
Json parse_json(std::string_view text);

/// Strict JSON. Bytes that are not UTF-8 are replaced.
std::string to_json_text(const Json& document);

/// The same for `build_report(run)`, for a program that has no other use for the JSON library.
std::string to_json_text(const RunRecord& run);

/// The results and findings, for a terminal.
std::string summarize(const RunRecord& run);

/// Each is one line for a terminal. Only a point's ends in a line break.
std::string headline(const RunRecord& run);
std::string summarize(const SamplePoint& point, std::string_view workload);

}  // namespace rpc::bench
