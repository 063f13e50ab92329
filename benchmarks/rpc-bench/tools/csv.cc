#include "benchmarks/rpc-bench/tools/csv.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

namespace rpc::bench {
namespace {

std::string csv_cell(const Value& value) {
  std::string text = to_string(value);
  if (!std::holds_alternative<std::string>(value)) return text;
  const std::size_t first = text.find_first_not_of(' ');
  const bool is_negative_number = text.size() > 1 && text[0] == '-' &&
                                  text.find_first_not_of("0123456789", 1) == std::string::npos;
  if (first != std::string::npos && !is_negative_number &&
      std::string_view("=+-@\t\r\n").find(text[first]) != std::string::npos) {
    text.insert(0, "'");
  }
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

class CsvTable {
 public:
  explicit CsvTable(std::size_t rows) : rows_(rows) {}

  void put(std::size_t row, const std::string& column, const Value& value) {
    std::vector<std::string>& cells = cells_[column];
    if (cells.empty()) columns_.push_back(column);
    cells.resize(rows_);
    cells[row] = csv_cell(value);
  }

  std::string text() const {
    std::string text;
    for (std::size_t line = 0; line <= rows_; ++line) {
      for (const std::string& column : columns_) {
        text += line == 0 ? csv_cell(column) : cells_.at(column)[line - 1];
        text += &column == &columns_.back() ? '\n' : ',';
      }
    }
    return text;
  }

 private:
  std::size_t rows_;
  std::vector<std::string> columns_;
  std::map<std::string, std::vector<std::string>> cells_;
};

}  // namespace

std::string to_csv(std::span<const SavedReport> reports) {
  CsvTable table(reports.size());
  for (std::size_t row = 0; row < reports.size(); ++row) {
    const SavedReport& report = reports[row];
    table.put(row, "workload", report.workload);
    table.put(row, "errors", fmt::format("{}", fmt::join(report.errors, "; ")));
    table.put(row, "findings", fmt::format("{}", fmt::join(report.finding_codes, " ")));
    for (const auto& [name, value] : report.results) table.put(row, name, value);
  }
  for (std::size_t row = 0; row < reports.size(); ++row) {
    for (const ConfigEntry& entry : reports[row].config) {
      table.put(row, "config." + entry.name, entry.value.value_or(std::string()));
    }
    for (const auto& [name, text] : reports[row].environment) table.put(row, name, text);
  }
  return table.text();
}

}  // namespace rpc::bench
