// Writes reports as a table.
#include <absl/strings/str_replace.h>
#include <fmt/ranges.h>

#include "benchmarks/rpc-bench/tools/saved_report.h"

namespace rpc::bench {
namespace {

std::string csv_cell(const Value& value) {
  std::string text = to_string(value);
  if (!std::holds_alternative<std::string>(value)) return text;
  // An apostrophe keeps a spreadsheet from running the text as a formula.
  const std::size_t first = text.find_first_not_of(' ');
  const bool is_negative_number = text.size() > 1 && text[0] == '-' &&
                                  text.find_first_not_of("0123456789", 1) == std::string::npos;
  if (first != std::string::npos && text.find_first_of("=+-@\t\r\n") == first &&
      !is_negative_number) {
    text.insert(0, "'");
  }
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

}  // namespace

std::string to_csv(std::span<const SavedReport> reports) {
  // Line 0 is the header. Columns are in the order in which they first appear.
  std::vector<std::vector<std::string>> lines(reports.size() + 1);
  std::map<std::string, std::size_t> columns;
  const auto put = [&](const SavedReport& report, const std::string& name, const Value& value) {
    const auto [column, is_new] = columns.emplace(name, columns.size());
    if (is_new) lines[0].push_back(csv_cell(name));
    std::vector<std::string>& line = lines[&report - reports.data() + 1];
    line.resize(columns.size());
    line[column->second] = csv_cell(value);
  };
  for (const SavedReport& report : reports) {
    put(report, "workload", report.workload);
    put(report, "errors", fmt::format("{}", fmt::join(report.errors, "; ")));
    put(report, "findings", fmt::format("{}", fmt::join(report.finding_codes, " ")));
    for (const auto& [name, value] : report.results) put(report, name, value);
  }
  for (const SavedReport& report : reports) {
    for (const ConfigEntry& entry : report.config)
      put(report, "config." + entry.name, entry.value.value_or(std::string()));
    for (const auto& [name, text] : report.environment) put(report, name, text);
  }
  std::string text;
  for (std::vector<std::string>& line : lines) {
    line.resize(columns.size());
    if (!line.empty()) text += fmt::format("{}\n", fmt::join(line, ","));
  }
  return text;
}

}  // namespace rpc::bench
