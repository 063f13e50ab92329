// `rpc-bench sweep`: many runs, kept in one folder.
#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>

#include <filesystem>

#include "benchmarks/rpc-bench/config/config_file.h"
#include "benchmarks/rpc-bench/run/launch.h"
#include "benchmarks/rpc-bench/tools/output.h"
#include "benchmarks/rpc-bench/tools/saved_report.h"
#include "report/summary.h"

namespace rpc::bench {
namespace {

constexpr const char* kTableName = "results.csv";

std::filesystem::path make_folder(const std::string& sweep_path, const std::string& wanted) {
  namespace fs = std::filesystem;
  if (wanted.empty()) {
    const std::string name =
        fmt::format("{}-{:%Y%m%d-%H%M%S}", fs::path(sweep_path).stem().string(),
                    fmt::gmtime(std::time(nullptr)));
    std::string path = name;
    for (int copy = 2; !fs::create_directory(path); ++copy) path = fmt::format("{}-{}", name, copy);
    return path;
  }
  std::error_code error;
  fs::create_directories(wanted, error);
  if (error) throw BadUsage("--out: cannot make the folder {}: {}", wanted, error.message());
  // If two sweeps find the folder empty at once, only one can create the table.
  const fs::path table = fs::path(wanted) / kTableName;
  if (!fs::is_empty(wanted) || close(open(table.c_str(), O_CREAT | O_EXCL | O_WRONLY, 0666)) != 0) {
    throw BadUsage("--out {} is not empty, and a sweep overwrites nothing", wanted);
  }
  return wanted;
}

// Each file is renamed into place, so a sweep that is killed leaves no partial report.
class SweepFolder {
 public:
  explicit SweepFolder(std::filesystem::path path) : path_(std::move(path)) {}

  std::string path() const { return path_; }

  void add(const Json& report) {
    const std::string name = fmt::format("{:05}.json", reports_.size() + 1);
    const std::string text = to_json_text(report);
    replace(name, text);
    reports_.push_back(parse_report(name, text));
    reports_.back().excerpt = {};
    if (Clock::now() >= next_table_) write_table();
  }

  // A new run may bring new columns, so the whole table is rewritten. With thousands of rows that
  // is slow, so it is spaced to take at most a tenth of the sweep's time.
  void write_table() {
    const Clock::time_point start = Clock::now();
    replace(kTableName, to_csv(reports_));
    next_table_ = start + 10 * (Clock::now() - start);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void replace(const std::string& name, const std::string& text) const {
    write_output(path_ / "partial", text);
    std::filesystem::rename(path_ / "partial", path_ / name);
  }

  std::filesystem::path path_;
  std::vector<SavedReport> reports_;
  Clock::time_point next_table_;
};

std::string progress_bar(std::size_t done, std::size_t runs) {
  return fmt::format("[{:<20}] {}/{}", std::string(20 * done / runs, '#'), done, runs);
}

Config config_of_cell(const SweepCell& cell, SettingTexts flags) {
  Config config = cell.workload->defaults();
  config.choose("merge", true);
  config.set_all(cell.settings, Source::kFile);
  std::erase_if(flags, [&](const auto& flag) { return !cell.workload->has(flag.first); });
  config.set_all(flags, Source::kFlag);
  return config;
}

Json run_cell(Config config, Cluster& cluster) try {
  fit_to_cluster(config, cluster);
  return launch(config, cluster);
} catch (const std::exception& error) {
  return build_report({config.workload(), config.entries(), {}, {}, {error.what()}});
}

}  // namespace

bool run_sweep(const std::string& path, const std::string& folder, const SettingTexts& flags) {
  const Sweep sweep = read_sweep_file(path, flags);
  // A bad flag must fail now, and not hours into the sweep.
  for (const SweepCell& cell : sweep.cells) config_of_cell(cell, flags);

  const Config cluster_flags = config_of_cell({.workload = sweep.cells.front().workload}, flags);
  Cluster cluster = find_cluster(cluster_flags);
  std::optional<SweepFolder> results;
  if (cluster.self == 0) results.emplace(make_folder(path, folder));
  if (cluster.kind == Cluster::Kind::kHostList) join_host_list(cluster, cluster_flags);

  // On a terminal, the current run has a line that its result then overwrites.
  const bool is_terminal = results && isatty(STDOUT_FILENO) != 0;
  const std::size_t runs = sweep.cells.size() * sweep.repetitions;
  std::size_t made = 0;
  std::size_t failed = 0;
  // A cell's repetitions are a whole pass apart, so that a slow period shows up as spread.
  for (; made < runs && !was_interrupted; ++made) {
    const SweepCell& cell = sweep.cells[made % sweep.cells.size()];
    if (is_terminal)
      write_output("-", fmt::format("{} {:.44}", progress_bar(made, runs), cell.label));
    const Json report = run_cell(config_of_cell(cell, flags), cluster);
    if (!results) continue;
    results->add(report);
    const Json& errors = report["errors"];
    failed += errors.empty() ? 0 : 1;
    const std::string outcome = errors.empty() ? headline(report["results"], cell.workload->name)
                                               : "FAILED: " + errors[0].get<std::string>();
    write_output("-", fmt::format("{}{} {}: {}\n", is_terminal ? "\r\033[K" : "",
                                  progress_bar(made + 1, runs), cell.label, outcome));
  }
  if (results) {
    results->write_table();
    write_output("-", fmt::format("{} of {} runs were made, and {} failed. The reports are in {}\n",
                                  made, runs, failed, results->path()));
  }
  return made == runs && failed == 0;
}

}  // namespace rpc::bench
