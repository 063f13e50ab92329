// Reports that are read back from files, and the three things that can be made of them.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "report/report.h"

namespace rpc::bench {

/// A report with its nested members flattened to names with dots, such as "latency_us.p50".
struct SavedReport {
  std::string path;
  /// The document on one line, with only its first few processes.
  std::string excerpt;

  std::string workload;
  std::vector<std::string> errors;
  std::vector<std::string> finding_codes;
  std::vector<ConfigEntry> config;
  /// Every figure under `results`, `network` and `baseline`. One that is null has empty text.
  std::vector<Fact> results;
  /// The values of each figure in the time series.
  std::map<std::string, std::vector<double>> series;
  /// Hosts, builds, devices, placement and per-thread settings. Where processes differ, the text
  /// lists each value.
  std::map<std::string, std::string> environment;

  std::optional<double> result(const std::string& name) const;
};

/// Turns a whole number into an integer. Tools that rewrite JSON change 1.0 to 1 and back, and a
/// report must read the same afterwards.
Value as_saved(const Value& value);

/// Throws `BadUsage`, which names `path`.
SavedReport parse_report(const std::string& path, const std::string& text);

/// Reads the report in a file, or those in the .json files of a folder.
std::vector<SavedReport> load_reports(const std::string& path);

/// A header, and a row for each report: its results, then its settings, then its environment.
std::string to_csv(std::span<const SavedReport> reports);

/// A page of charts that needs no network. Throws if rpc-bench was built without Chart.js.
std::string to_html(std::span<const SavedReport> reports);

struct Comparison {
  std::string text;
  bool has_regression = false;
};

/// Reports on one side that have the same flags are repetitions. A regression is a change for the
/// worse beyond both `threshold_percent` and the two spreads together, or a run of `after` that
/// failed or is missing. Throws `BadUsage` if the sides have no runs in common.
Comparison compare(std::span<const SavedReport> before, std::span<const SavedReport> after,
                   double threshold_percent);

}  // namespace rpc::bench
