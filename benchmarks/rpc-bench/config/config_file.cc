#include "benchmarks/rpc-bench/config/config_file.h"

#include <fmt/ranges.h>

#include "benchmarks/rpc-bench/config/typed_file.h"
#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/tools/saved_report.h"
#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {
namespace {

bool looks_like_report(const std::string& text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string::npos && text[first] == '{';
}

// Automatic choices are made again, since they belong to the machine. A default is pinned only if
// this build has another.
void apply_report(const SavedReport& report, Config& config) {
  if (report.workload != config.workload().name) {
    throw BadUsage("it is a report of {}, not of {}", report.workload, config.workload().name);
  }
  const std::vector<ConfigEntry> present = config.entries();
  for (const ConfigEntry& entry : report.config) {
    if (!entry.value) continue;
    const auto now = std::ranges::find(present, entry.name, &ConfigEntry::name);
    const bool differs =
        now != present.end() && now->value && as_saved(*now->value) != *entry.value;
    const bool shaped_the_run = entry.name == "num_processes" || entry.name == "transport";
    const bool repeats = entry.source >= Source::kFile ||
                         (differs && (entry.source == Source::kDefault || shaped_the_run));
    const bool names_a_file = entry.name == "config" || entry.name == "json" || entry.name == "csv";
    if (repeats && !names_a_file) config.set(entry.name, to_string(*entry.value), Source::kFile);
  }
}

void apply_line(const FlagLine& line, Config& config) {
  if (line.name == "workload") return;
  if (line.name == "config") throw BadUsage("one --config file cannot name another");
  const bool is_switch = config.declaration(line.name).spec.type == SettingType::kBool;
  if (line.values.empty() && !is_switch) throw BadUsage("--{} needs a value", line.name);
  const std::string value = fmt::format("{}", fmt::join(line.values, " "));
  if (line.values.size() > 1 && line.values[1].starts_with("--")) {
    throw BadUsage("--{} is followed by {}: put one flag on a line, or quote the value", line.name,
                   line.values[1]);
  }
  config.set(line.name, line.values.empty() ? "on" : value, Source::kFile);
}

}  // namespace

std::string workload_of_config_file(const std::string& path) {
  const std::string text = read_text_file(path);
  if (looks_like_report(text)) return parse_report(path, text).workload;
  std::string workload;
  read_lines(path, text, [&](std::vector<std::string> words) {
    const FlagLine line(std::move(words));
    if (line.name == "workload" && !line.values.empty()) workload = line.values.front();
  });
  return workload;
}

void apply_config_file(const std::string& path, Config& config) {
  const std::string text = read_text_file(path);
  if (!looks_like_report(text)) {
    return read_lines(path, text, [&](std::vector<std::string> words) {
      apply_line(FlagLine(std::move(words)), config);
    });
  }
  const SavedReport report = parse_report(path, text);
  try {
    apply_report(report, config);
  } catch (const BadUsage& error) {
    throw BadUsage("{}: {}", path, error.what());
  }
}

}  // namespace rpc::bench
