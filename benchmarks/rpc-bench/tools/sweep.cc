#include "benchmarks/rpc-bench/tools/sweep.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <ctime>
#include <filesystem>

#include "benchmarks/rpc-bench/cluster/interrupt.h"
#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/run/launch.h"
#include "benchmarks/rpc-bench/tools/csv.h"
#include "benchmarks/rpc-bench/tools/output.h"
#include "benchmarks/rpc-bench/tools/sweep_file.h"
#include "report/report.h"

namespace rpc::bench {
namespace {

// Each file appears whole or not at all, so a sweep that is killed leaves a usable folder.
class SweepFolder {
 public:
  SweepFolder(const std::string& sweep_path, const std::string& wanted) : path_(wanted) {
    if (!wanted.empty()) {
      std::error_code error;
      std::filesystem::create_directories(path_, error);
      if (error) throw BadUsage("--out: cannot make the folder {}: {}", wanted, error.message());
      if (!std::filesystem::is_empty(path_) || !claim()) {
        throw BadUsage("--out {} is not empty, and a sweep overwrites nothing", wanted);
      }
      return;
    }
    const std::string stem = std::filesystem::path(sweep_path).stem();
    const std::string name =
        fmt::format("{}-{:%Y%m%d-%H%M%S}", stem, fmt::gmtime(std::time(nullptr)));
    path_ = name;
    for (int copy = 2; !std::filesystem::create_directory(path_); ++copy) {
      path_ = fmt::format("{}-{}", name, copy);
    }
  }

  std::string path() const { return path_; }

  void add(const RunRecord& run) {
    const std::string name = fmt::format("{:05}.json", reports_.size() + 1);
    const std::string text = to_json_text(run);
    replace(name, text);
    reports_.push_back(parse_report(name, text));
    reports_.back().excerpt = {};
    if (Clock::now() >= next_table_) write_table();
  }

  // A new run may bring new columns, so the table is written whole. Once it has thousands of rows,
  // that is held to a tenth of the sweep's time.
  void write_table() {
    const Clock::time_point start = Clock::now();
    replace(kTable, to_csv(reports_));
    next_table_ = start + 10 * (Clock::now() - start);
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr const char* kTable = "results.csv";

  // Of two sweeps that find the folder empty, one wins this.
  bool claim() const {
    const int file = open((path_ / kTable).c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    return file >= 0 && close(file) == 0;
  }

  void replace(const std::string& name, const std::string& text) const {
    write_output(path_ / "partial", text);
    std::filesystem::rename(path_ / "partial", path_ / name);
  }

  std::filesystem::path path_;
  std::vector<SavedReport> reports_;
  Clock::time_point next_table_;
};

// On a terminal, the bar stays below the lines of the runs that have ended.
class ProgressBar {
 public:
  explicit ProgressBar(std::size_t runs) : runs_(runs) {}

  void begin(const std::string& label) const {
    if (is_terminal_) print(fmt::format("{} {:.44}", bar(), label));
  }

  void end(const std::string& label, const std::string& outcome) {
    ++done_;
    print(fmt::format("{}{} {}: {}\n", is_terminal_ ? "\r\033[K" : "", bar(), label, outcome));
  }

 private:
  static constexpr std::size_t kWidth = 20;

  static void print(const std::string& text) { write_output("-", text); }

  std::string bar() const {
    return fmt::format("[{:<{}}] {}/{}", std::string(kWidth * done_ / runs_, '#'), kWidth, done_,
                       runs_);
  }

  std::size_t runs_;
  std::size_t done_ = 0;
  bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
};

Config config_of(const SweepCell& cell, const SettingTexts& flags) {
  Config config(*cell.workload);
  config.choose("merge", true);
  config.set_all(cell.settings, Source::kFile);
  SettingTexts own;
  for (const ConfigEntry& entry : config.entries()) {
    if (flags.contains(entry.name)) own[entry.name] = flags.at(entry.name);
  }
  config.override_with(own);
  return config;
}

RunRecord run_cell(Config config, Cluster& cluster) {
  try {
    fit_to_cluster(config, cluster);
    return launch(config, cluster, nullptr);
  } catch (const std::exception& error) {
    return {.workload = std::string(config.workload().name),
            .config = config.entries(),
            .errors = {error.what()}};
  }
}

}  // namespace

bool run_sweep(const std::string& path, const std::string& folder, const SettingTexts& flags) {
  const Sweep sweep = read_sweep(path, flags);

  for (const SweepCell& cell : sweep.cells) config_of(cell, flags);

  const Config cluster_flags = config_of({.workload = sweep.cells.front().workload}, flags);
  Cluster cluster = find_cluster(cluster_flags);
  std::optional<SweepFolder> results;
  if (cluster.self == 0) results.emplace(path, folder);
  if (cluster.kind == Cluster::Kind::kHostList) join_host_list(cluster, cluster_flags);

  const std::size_t runs = sweep.cells.size() * sweep.repetitions;
  ProgressBar progress(runs);
  std::size_t made = 0;
  std::size_t failed = 0;
  // Repetitions are a whole pass apart, so that a slow spell of the machine shows as spread.
  for (; made < runs && !was_interrupted; ++made) {
    const SweepCell& cell = sweep.cells[made % sweep.cells.size()];
    if (results) progress.begin(cell.label);
    const RunRecord run = run_cell(config_of(cell, flags), cluster);
    if (!results) continue;
    results->add(run);
    failed += run.errors.empty() ? 0 : 1;
    progress.end(cell.label, run.errors.empty() ? headline(run) : "FAILED: " + run.errors.front());
  }
  if (results) {
    results->write_table();
    write_output("-", fmt::format("{} of {} runs were made, and {} failed. The reports are in {}\n",
                                  made, runs, failed, results->path()));
  }
  return made == runs && failed == 0;
}

}  // namespace rpc::bench
