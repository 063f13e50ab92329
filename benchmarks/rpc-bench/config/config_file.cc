#include "benchmarks/rpc-bench/config/config_file.h"

#include <fmt/ranges.h>

#include "benchmarks/rpc-bench/config/text_file.h"
#include "benchmarks/rpc-bench/tools/saved_report.h"

namespace rpc::bench {
namespace {

// Automatic choices are left to be made again, since they depend on the machine. A default from the
// report is applied only if this build's default differs.
Config config_of_report(const SavedReport& report, const Workload* workload) try {
  if (workload != nullptr && report.workload != workload->name) {
    throw BadUsage("it is a report of {}, not of {}", report.workload, workload->name);
  }
  Config config = workload_named(report.workload).defaults();
  for (const auto& [name, value, source] : report.config) {
    if (!value || scope_of(name) == Scope::kCommand) continue;
    const auto now = std::ranges::find(config.entries(), name, &ConfigEntry::name);
    const bool differs =
        now != config.entries().end() && now->value && as_saved(*now->value) != *value;
    const bool shaped_the_run = name == "num_processes" || name == "transport";
    if (source >= Source::kFile || (differs && (source == Source::kDefault || shaped_the_run))) {
      config.set(name, to_string(*value), Source::kFile);
    }
  }
  return config;
} catch (const BadUsage& error) {
  throw BadUsage("{}: {}", report.path, error.what());
}

void apply_line(const FlagLine& line, Config& config) {
  if (line.name == "workload") return;
  if (line.name == "config") throw BadUsage("one --config file cannot name another");
  const bool is_switch = config.declaration(line.name).spec.type == SettingType::kBool;
  if (line.values.empty() && !is_switch) throw BadUsage("--{} needs a value", line.name);
  if (line.values.size() > 1 && line.values[1].starts_with("--")) {
    throw BadUsage("--{} is followed by {}: put one flag on a line, or quote the value", line.name,
                   line.values[1]);
  }
  const std::string value = fmt::format("{}", fmt::join(line.values, " "));
  config.set(line.name, line.values.empty() ? "on" : value, Source::kFile);
}

}  // namespace

Config read_config_file(const std::string& path, const Workload* workload) {
  const std::string text = read_text_file(path);
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first != std::string::npos && text[first] == '{')
    return config_of_report(parse_report(path, text), workload);
  if (workload == nullptr) {
    read_lines(path, text, [&](const Words& words) {
      const FlagLine line(words);
      if (line.name == "workload" && !line.values.empty())
        workload = &workload_named(line.values[0]);
    });
  }
  if (workload == nullptr) {
    throw BadUsage("{} is not a report and has no workload line, so name a workload first", path);
  }
  Config config = workload->defaults();
  read_lines(path, text, [&](const Words& words) { apply_line(FlagLine(words), config); });
  return config;
}

}  // namespace rpc::bench
