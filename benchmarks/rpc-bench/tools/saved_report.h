// A report read back, in the flat form that comparing and tabulating need.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "report/records.h"

namespace rpc::bench {

struct SavedReport {
  std::string path;
  /// The document itself, on one line, with no more than a few of its processes.
  std::string excerpt;

  std::string workload;
  std::vector<std::string> errors;
  std::vector<std::string> finding_codes;
  std::vector<ConfigEntry> config;
  /// Every number under `results`, `network` and `baseline`, by its path with dots.
  std::vector<std::pair<std::string, Value>> results;
  /// The same names, for the numbers that the time series has.
  std::map<std::string, std::vector<double>> series;
  /// Hosts, builds, devices, placement and the settings that only some threads have. Where
  /// processes differ, a fact lists each value.
  std::map<std::string, std::string> environment;

  std::optional<double> result(const std::string& name) const;
};

/// What a report gives back for `value`. JSON has one kind of number, which tools rewrite as they
/// please, so a whole one is always an integer.
Value as_saved(const Value& value);

/// Throws `BadUsage`, which names `path`.
SavedReport parse_report(const std::string& path, const std::string& text);

/// The report in a file, or those in the .json files of a folder.
std::vector<SavedReport> load_reports(const std::string& path);

}  // namespace rpc::bench
