// The commands of rpc-bench. docs/benchmarking.md describes them.
#include <cstdio>
#include <set>

#include "benchmarks/rpc-bench/command_line.h"
#include "benchmarks/rpc-bench/config/config_file.h"
#include "benchmarks/rpc-bench/run/launch.h"
#include "benchmarks/rpc-bench/run/member.h"
#include "benchmarks/rpc-bench/tools/output.h"
#include "benchmarks/rpc-bench/tools/saved_report.h"
#include "report/environment.h"
#include "report/summary.h"

namespace rpc::bench {
namespace {

std::string overview() {
  std::string text = "Usage: rpc-bench WORKLOAD [--flag value]...\n\n";
  for (const Workload& workload : workloads())
    text += fmt::format("  {:<16}{}\n", workload.name, workload.summary);
  return text +
         "\n"
         "       rpc-bench --config REPORT.json        Repeat a run\n"
         "       rpc-bench sweep FILE                  Run every combination in FILE\n"
         "       rpc-bench compare A B                 Show what differs; fail if B is worse\n"
         "       rpc-bench report FILE... --html OUT   Make a page of charts\n"
         "       rpc-bench --version\n\n"
         "Add --help to a workload or command for its flags.\n";
}

// Unlike fmt::print, this does not throw if the reader has gone, which would lose the report.
void print_now(std::FILE* stream, const std::string& text) {
  std::fputs(text.c_str(), stream);
  std::fflush(stream);
}

void check_variables() {
  const absl::Status spelling = check_environment();
  if (!spelling.ok()) throw BadUsage("{}", std::string(spelling.message()));
}

// Each command returns whether it succeeded.
bool run_command(const Workload& workload, Arguments arguments,
                 std::optional<Config> from_file = {}) {
  CommandLine line =
      parse_command_line({workload.name, workload.summary, workload.flags}, arguments);
  check_variables();
  const std::string file = line.flags["config"];
  if (!from_file && !file.empty()) from_file = read_config_file(file, &workload);
  Config config = from_file ? *std::move(from_file) : workload.defaults();
  config.set_all(line.flags, Source::kFlag);
  if (config.is_simulated() && config.is_given("process_id"))
    throw BadUsage("--transport sim takes no --process_id");

  catch_interrupts();
  Cluster cluster = find_cluster(config);
  fit_to_cluster(config, cluster);
  const bool is_mpi = cluster.kind == Cluster::Kind::kMpi;
  if (is_mpi && !config.is_simulated() && config.count("num_processes") != cluster.size) {
    throw BadUsage("--num_processes must be {}, the number of MPI ranks", cluster.size);
  }
  if (is_mpi && cluster.self != 0) {
    // If this rank failed, mpirun would kill rank 0 before it has written the report.
    launch(config, cluster);
    return true;
  }
  const std::string json = config.text("json");
  const std::string csv = config.text("csv");
  check_outputs({"json", json}, {"csv", csv});
  for (const auto& [name, text] : config.texts(Source::kFile)) {
    // This is only a warning, since one file of flags may serve both real and simulated runs.
    if (config.is_simulated() || config.declaration(name).group != kSimulatorGroup) continue;
    print_now(stderr, fmt::format("rpc-bench: --{} has no effect without --transport sim\n", name));
  }
  if (cluster.kind == Cluster::Kind::kHostList) join_host_list(cluster, config);

  std::FILE* console = json == "-" || csv == "-" ? stderr : stdout;
  const Json report = launch(config, cluster, [&](const Sample& sample, Duration time) {
    print_now(console, progress_line(sample.tally, time, workload.name));
  });
  if (report["results"]["measured_seconds"] > 0) print_now(console, summarize(report));
  for (const Json& error : report["errors"])
    print_now(stderr, "rpc-bench: " + error.get<std::string>() + '\n');
  if (!json.empty()) write_output(json, to_json_text(report));
  if (!csv.empty()) write_output(csv, to_csv(std::vector{parse_report(csv, to_json_text(report))}));
  return report["errors"].empty();
}

// `rpc-bench --config FILE`, where the file names the workload.
bool repeat_command(Arguments arguments) {
  std::string path;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    if (word->starts_with("--config=")) path = word->substr(word->find('=') + 1);
    if (*word == "--config" && word + 1 != arguments.end()) path = word[1];
  }
  if (path.empty()) throw BadUsage("name a workload before {}; see rpc-bench --help", arguments[0]);
  const Config config = read_config_file(path, nullptr);
  return run_command(workload_named(config.workload()), arguments, config);
}

bool sweep_command(Arguments arguments) {
  std::vector<Flag> flags{
      {text_flag("out", "", "An empty folder for the reports; by default a new one")},
      {kRepetitions}};
  std::set<std::string_view> declared;
  for (const Workload& workload : workloads()) {
    for (const Flag& flag : workload.flags) {
      if (flag.scope != Scope::kCommand && declared.insert(flag.spec.name).second)
        flags.push_back(flag);
    }
  }
  CommandLine line = parse_command_line(
      {"sweep", "Runs every combination of the values in FILE. A flag here overrides the file.",
       flags, "FILE", 1, 1},
      arguments);
  check_variables();
  catch_interrupts();
  const std::string folder = line.flags["out"];
  line.flags.erase("out");
  return run_sweep(line.operands.front(), folder, line.flags);
}

bool compare_command(Arguments arguments) {
  const std::vector<Flag> flags{
      {real_flag("threshold_percent", "5", 0, 1e6,
                 "A change for the worse up to this size is no regression")}};
  const auto [given, paths] = parse_command_line(
      {"compare",
       "Compares A with B, each a report or a folder of them. The exit status is 1 if B is worse.",
       flags, "REPORTS", 2, 2},
      arguments);
  Config config("compare", flags);
  config.set_all(given, Source::kFlag);
  const Comparison outcome =
      compare(load_reports(paths[0]), load_reports(paths[1]), config.real("threshold_percent"));
  write_output("-", fmt::format("A: {}\nB: {}\n{}", paths[0], paths[1], outcome.text));
  return !outcome.has_regression;
}

bool report_command(Arguments arguments) {
  const std::vector<Flag> flags{{text_flag("html", "", "Write one offline page to this file")},
                                {text_flag("csv", "", "Write a row for each report to this file")}};
  auto [outputs, paths] =
      parse_command_line({"report", "Turns reports, or folders of them, into a page or a table.",
                          flags, "FILE", 1, 1 << 20},
                         arguments);
  if (outputs.empty()) throw BadUsage("report needs --html or --csv");
  std::vector<SavedReport> reports;
  for (const std::string& path : paths)
    std::ranges::move(load_reports(path), std::back_inserter(reports));
  for (const auto& [format, path] : outputs) {
    if (path.empty()) throw BadUsage("--{} needs a value", format);
    for (const SavedReport& report : reports) {
      if (is_same_file(report.path, path))
        throw BadUsage("--{} would overwrite the report {}", format, path);
    }
  }
  check_outputs({"html", outputs["html"]}, {"csv", outputs["csv"]});
  if (!outputs["csv"].empty()) write_output(outputs["csv"], to_csv(reports));
  if (!outputs["html"].empty()) write_output(outputs["html"], to_html(reports));
  return true;
}

bool dispatch(Arguments arguments) {
  if (arguments.empty()) throw BadUsage("name a workload or a command.\n{}", overview());
  const std::string& command = arguments.front();
  const Arguments rest = arguments.subspan(1);
  if (command == "--version") throw HelpText(fmt::format("rpc-bench {}\n", version_text()));
  if (command == "--help" || command == "-h" || command == "help") throw HelpText(overview());
  if (command == "sweep") return sweep_command(rest);
  if (command == "compare") return compare_command(rest);
  if (command == "report") return report_command(rest);
  if (command.starts_with('-')) return repeat_command(arguments);
  if (command != "member") return run_command(workload_named(command), rest);
  catch_interrupts();
  Member member;
  member.setup.is_baseline ? run_bare_echo(member) : run_workers(member);
  return true;
}

}  // namespace
}  // namespace rpc::bench

int main(int argc, char** argv) try {
  rpc::bench::reserve_standard_descriptors();
  try {
    return rpc::bench::dispatch(std::vector<std::string>(argv + 1, argv + argc)) ? 0 : 1;
  } catch (const rpc::bench::HelpText& help) {
    rpc::bench::write_output("-", help.what());
    return 0;
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "rpc-bench: %s\n", error.what());
  return dynamic_cast<const rpc::bench::BadUsage*>(&error) != nullptr ? 2 : 1;
}
