// rpc-bench's commands. docs/benchmarking.md describes them.
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/cluster/interrupt.h"
#include "benchmarks/rpc-bench/command_line.h"
#include "benchmarks/rpc-bench/config/config_file.h"
#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/run/launch.h"
#include "benchmarks/rpc-bench/run/member.h"
#include "benchmarks/rpc-bench/tools/compare.h"
#include "benchmarks/rpc-bench/tools/csv.h"
#include "benchmarks/rpc-bench/tools/html.h"
#include "benchmarks/rpc-bench/tools/output.h"
#include "benchmarks/rpc-bench/tools/sweep.h"
#include "benchmarks/rpc-bench/tools/sweep_file.h"
#include "benchmarks/rpc-bench/workloads/workload.h"
#include "report/environment.h"
#include "report/report.h"

namespace rpc::bench {
namespace {

using Arguments = std::span<const std::string>;

constexpr int kClean = 0;
constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

std::string overview() {
  std::string text = "Usage: rpc-bench WORKLOAD [--flag value]...\n\n";
  for (const Workload& workload : workloads()) {
    text += fmt::format("  {:<16}{}\n", workload.name, workload.summary);
  }
  return text +
         "\n"
         "       rpc-bench --config REPORT.json        Repeat a run\n"
         "       rpc-bench sweep FILE                  Run every combination in FILE\n"
         "       rpc-bench compare A B                 Show what differs; fail if B is worse\n"
         "       rpc-bench report FILE... --html OUT   Make a page of charts\n"
         "       rpc-bench --version\n\n"
         "Add --help to a workload or command for its flags.\n";
}

void print_now(std::FILE* stream, const std::string& text) {
  std::fputs(text.c_str(), stream);
  std::fflush(stream);
}

void save_report(const RunRecord& run, const std::string& json, const std::string& csv) {
  if (json.empty() && csv.empty()) return;
  const std::string text = to_json_text(run);
  if (!json.empty()) write_output(json, text);
  if (!csv.empty()) write_output(csv, to_csv(std::vector{parse_report(csv, text)}));
}

// Only a warning, since one file of flags may serve both kinds of run.
void warn_of_simulator_flags(const Config& config) {
  for (const ConfigEntry& entry : config.entries()) {
    if (config.is_given(entry.name) &&
        config.declaration(entry.name).group == FlagGroup::kSimulator) {
      fmt::print(stderr, "rpc-bench: --{} has no effect without --transport sim\n", entry.name);
    }
  }
}

void check_variables() {
  const absl::Status spelling = check_environment();
  if (!spelling.ok()) throw BadUsage("{}", std::string(spelling.message()));
}

int run_command(const Workload& workload, Arguments arguments) {
  const std::optional<CommandLine> line = parse_command_line(
      {std::string(workload.name), std::string(workload.summary), flags_with(workload.flags)},
      arguments);
  if (!line) return kClean;
  check_variables();
  Config config(workload);
  const auto file = line->flags.find("config");
  if (file != line->flags.end() && !file->second.empty()) apply_config_file(file->second, config);
  config.override_with(line->flags);
  const std::string json = config.text("json");
  const std::string csv = config.text("csv");
  if (is_same_file(json, csv)) throw BadUsage("--json and --csv both write to {}", json);
  if (config.is_simulated() && config.is_given("process_id")) {
    throw BadUsage("--transport sim takes no --process_id");
  }

  catch_interrupts();
  Cluster cluster = find_cluster(config);
  fit_to_cluster(config, cluster);
  if (cluster.kind == Cluster::Kind::kMpi && !config.is_simulated() &&
      config.count("num_processes") != cluster.size) {
    throw BadUsage("--num_processes must be {}, the number of MPI ranks", cluster.size);
  }
  if (!cluster.reports()) {
    // Rank 0 gives the job's exit status: a rank that failed first would have it killed.
    launch(config, cluster, nullptr);
    return kClean;
  }
  check_writable("json", json);
  check_writable("csv", csv);
  if (!config.is_simulated()) warn_of_simulator_flags(config);
  if (cluster.kind == Cluster::Kind::kHostList) join_host_list(cluster, config);

  std::FILE* console = json == "-" || csv == "-" ? stderr : stdout;
  const RunRecord run = launch(config, cluster, [&](const SamplePoint& point) {
    print_now(console, summarize(point, config.workload().name));
  });
  if (total_of(run).elapsed > Duration::zero()) print_now(console, summarize(run));
  // Unlike fmt::print, it does not throw if nobody reads, which would cost the report.
  for (const std::string& error : run.errors)
    std::fprintf(stderr, "rpc-bench: %s\n", error.c_str());
  save_report(run, json, csv);
  return run.errors.empty() ? kClean : kFailed;
}

// `rpc-bench --config FILE`, where the file names the workload.
int repeat_command(Arguments arguments) {
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    const bool is_joined = word->starts_with("--config=");
    if (!is_joined && (*word != "--config" || word + 1 == arguments.end())) continue;
    const std::string path = is_joined ? word->substr(9) : word[1];
    const std::string name = workload_of_config_file(path);
    if (!name.empty()) return run_command(workload_named(name), arguments);
    throw BadUsage("{} is not a report and has no workload line, so name a workload first", path);
  }
  throw BadUsage("name a workload before {}; see rpc-bench --help", arguments.front());
}

int sweep_command(Arguments arguments) {
  std::vector<Flag> flags{
      {text_flag("out", "", "An empty folder for the reports; by default a new one"),
       FlagGroup::kOutput},
      {kRepetitions, FlagGroup::kTime}};
  for (const Workload& workload : workloads()) {
    for (const Flag& flag : flags_with(workload.flags)) {
      const bool is_new = std::ranges::none_of(
          flags, [&](const Flag& known) { return known.spec.name == flag.spec.name; });
      if (is_new && (flag.group != FlagGroup::kOutput || flag.spec.name == "baseline")) {
        flags.push_back(flag);
      }
    }
  }
  std::optional<CommandLine> line = parse_command_line(
      {"sweep", "Runs every combination of the values in FILE. A flag here overrides the file.",
       flags, "FILE", 1, 1},
      arguments);
  if (!line) return kClean;
  check_variables();
  catch_interrupts();
  const std::string folder = line->flags["out"];
  line->flags.erase("out");
  return run_sweep(line->operands.front(), folder, line->flags) ? kClean : kFailed;
}

int compare_command(Arguments arguments) {
  constexpr SettingSpec kThreshold = real_flag(
      "threshold_percent", "5", 0, 1e6, "A change for the worse up to this size is no regression");
  std::optional<CommandLine> line = parse_command_line(
      {"compare",
       "Compares A with B, each a report or a folder of them. The exit status is 1 if B is worse.",
       {{kThreshold, FlagGroup::kLoad}},
       "REPORTS",
       2,
       2},
      arguments);
  if (!line) return kClean;
  const absl::StatusOr<Value> threshold = parse_setting(
      kThreshold, line->flags.emplace(kThreshold.name, kThreshold.default_value).first->second);
  if (!threshold.ok()) throw BadUsage("--{}", std::string(threshold.status().message()));
  const Comparison outcome = compare(load_reports(line->operands[0]),
                                     load_reports(line->operands[1]), std::get<double>(*threshold));
  write_output("-",
               fmt::format("A: {}\nB: {}\n{}", line->operands[0], line->operands[1], outcome.text));
  return outcome.has_regression ? kFailed : kClean;
}

int report_command(Arguments arguments) {
  std::optional<CommandLine> line = parse_command_line(
      {"report",
       "Turns reports, or folders of them, into a page or a table.",
       {{text_flag("html", "", "Write one offline page to this file"), FlagGroup::kOutput},
        {text_flag("csv", "", "Write a row for each report to this file"), FlagGroup::kOutput}},
       "FILE",
       1,
       1 << 20},
      arguments);
  if (!line) return kClean;
  if (line->flags.empty()) throw BadUsage("report needs --html or --csv");
  std::vector<SavedReport> reports;
  for (const std::string& path : line->operands) {
    for (SavedReport& report : load_reports(path)) reports.push_back(std::move(report));
  }
  if (line->flags.size() == 2 && is_same_file(line->flags.at("html"), line->flags.at("csv"))) {
    throw BadUsage("--html and --csv both write to {}", line->flags.at("html"));
  }
  for (const auto& [format, path] : line->flags) {
    if (path.empty()) throw BadUsage("--{} needs a value", format);
    for (const SavedReport& report : reports) {
      if (is_same_file(report.path, path))
        throw BadUsage("--{} would overwrite the report {}", format, path);
    }
    check_writable(format, path);
  }
  for (const auto& [format, path] : line->flags) {
    write_output(path, format == "html" ? to_html(reports) : to_csv(reports));
  }
  return kClean;
}

int dispatch(Arguments arguments) {
  if (arguments.empty()) throw BadUsage("name a workload or a command.\n{}", overview());
  const std::string& command = arguments.front();
  const Arguments rest = arguments.subspan(1);
  if (command == "--version") {
    write_output("-", fmt::format("rpc-bench {}\n", version_text()));
    return kClean;
  }
  if (command == "--help" || command == "-h" || command == "help") {
    write_output("-", overview());
    return kClean;
  }
  if (command == "member") return run_member();
  if (command == "sweep") return sweep_command(rest);
  if (command == "compare") return compare_command(rest);
  if (command == "report") return report_command(rest);
  if (command.starts_with('-')) return repeat_command(arguments);
  return run_command(workload_named(command), rest);
}

}  // namespace
}  // namespace rpc::bench

int main(int argc, char** argv) {
  rpc::bench::reserve_standard_descriptors();
  try {
    return rpc::bench::dispatch(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rpc-bench: %s\n", error.what());
    const bool is_usage = dynamic_cast<const rpc::bench::BadUsage*>(&error) != nullptr;
    return is_usage ? rpc::bench::kWrongUsage : rpc::bench::kFailed;
  }
}
