// rpc-peers: librpc beside the bare floors, UCX and gRPC, in one table from one run.
#include <absl/strings/str_format.h>
#include <fnmatch.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>
#include <iostream>
#include <tuple>

#include "benchmarks/peers/driver/chart.h"
#include "benchmarks/peers/driver/schedule.h"
#include "report/environment.h"

namespace rpc::peers {
namespace {

struct Arguments {
  std::vector<std::string> patterns = {"*"};
  /// Transport, test, label and shell command.
  std::vector<std::tuple<std::string, std::string, std::string, std::string>> others;
  std::vector<int> cpus;
  std::string chart;
  bool list = false;
  bool probe = false;
  Conditions conditions;
  Plan plan;
};

void declare_flags(CLI::App& app, Arguments& arguments) {
  app.option_defaults()->always_capture_default();
  app.add_option("rows", arguments.patterns, "Patterns for the rows' starts: udp, '*.latency'");
  app.add_flag("--list", arguments.list, "Name the rows, and run nothing");
  app.add_flag("--probe", arguments.probe, "Print the present state, and run nothing");
  app.add_option("--runs", arguments.plan.runs, "Rounds for each row")->check(CLI::Range(1, 1000));
  app.add_option("--state", arguments.plan.state, "Go on until this state has its runs")
      ->check(CLI::IsMember({"near", "far", "both", "any"}));
  app.add_option("--max_seconds", arguments.plan.max_seconds, "Print what there is by then")
      ->check(CLI::PositiveNumber);
  app.add_option("--far_ns", arguments.plan.far_ns, "The cache-line round trip that counts as far");
  app.add_option("--test_ms", arguments.conditions.test_ms)->check(CLI::Range(1, 4000));
  app.add_option("--warmup_ms", arguments.conditions.warmup_ms)->check(CLI::Range(0, 1000));
  app.add_option("--cpus", arguments.cpus, "The servers' CPU and the clients'")
      ->delimiter(',')
      ->expected(2);
  app.add_option("--other", arguments.others,
                 "Add a row for a shell command that prints what the floors print")
      ->allow_extra_args(false)
      ->type_name("TRANSPORT TEST LABEL COMMAND");
  app.add_option("--chart", arguments.chart, "Write the small calls' figures as an SVG chart")
      ->type_name("FILE");
  app.add_flag("--verbose", arguments.plan.verbose, "Show each run on standard error");
}

std::vector<Row> choose_rows(const Arguments& arguments) {
  std::list<Row> rows = standard_rows();
  for (const auto& [transport, test, label, command] : arguments.others) {
    const Row row = other_row(transport, test, label, command);
    if (std::ranges::count(rows, row.name, &Row::name) > 0) {
      throw CLI::ValidationError("--other", "there is already a row " + row.name);
    }
    rows.push_back(row);
  }
  // By transport, and otherwise as they were.
  rows.sort([](const Row& left, const Row& right) { return left.transport() < right.transport(); });
  const auto matches = [](const std::string& pattern, const Row& row) {
    return fnmatch((pattern + "*").c_str(), row.name.c_str(), 0) == 0;
  };
  for (const std::string& pattern : arguments.patterns) {
    if (std::ranges::none_of(rows, [&](const Row& row) { return matches(pattern, row); })) {
      throw CLI::ValidationError(pattern, "names no row; --list shows them");
    }
  }
  std::erase_if(rows, [&](const Row& row) {
    return std::ranges::none_of(arguments.patterns, [&](auto& each) { return matches(each, row); });
  });
  return {rows.begin(), rows.end()};
}

std::vector<Row> runnable_rows(std::vector<Row> rows, const Contenders& contenders) {
  std::erase_if(rows, [&](const Row& row) {
    for (const std::string& name : row.contenders()) {
      if (contenders.contains(name)) continue;
      std::cerr << row.name << ": this build has no " << name << '\n';
      return true;
    }
    return false;
  });
  return rows;
}

void print_conditions(const Arguments& arguments, const Outcome& outcome) {
  const Conditions& conditions = arguments.conditions;
  std::cout << "Medians of runs of " << conditions.test_ms << " ms on CPUs " << conditions.cpus[0]
            << " and " << conditions.cpus[1] << ". Far: a cache line's round trip took "
            << arguments.plan.far_ns << " ns or more.\n";
  if (std::vector<double> speeds = outcome.speeds; !speeds.empty()) {
    std::ranges::sort(speeds);
    std::cout << absl::StrFormat(
        "Instructions a nanosecond on the slower CPU: %.1f to %.1f, median %.1f.\n", speeds.front(),
        speeds.back(), speeds[speeds.size() / 2]);
  }
  std::cout << "Rounds discarded: " << outcome.straddling_rounds
            << " in which the distance changed, and " << outcome.disturbed_rounds
            << " in which other programs used those CPUs.\n"
            << "* Or no worse than the same ratio of the bare echo (p99) or of memcpy (huge).\n";
}

void write_file(const std::string& path, const std::string& text, std::ios::openmode mode) {
  if (std::ofstream file(path, mode); !(file << text << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
}

int run_peers(int argc, char** argv) {
  Arguments arguments;
  Conditions& conditions = arguments.conditions;
  std::vector<Row> rows;
  CLI::App app("Compares librpc with bare echoes, UCX and gRPC");
  declare_flags(app, arguments);
  try {
    app.parse(argc, argv);
    rows = choose_rows(arguments);
    if (!arguments.chart.empty() && std::ranges::none_of(rows, is_charted)) {
      throw CLI::ValidationError("--chart", "needs a latency or rate row");
    }
    conditions.cpus = choose_cpus(arguments.cpus);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (arguments.list) {
    for (const Row& row : rows) std::cout << row.name << '\n';
    return 0;
  }
  if (arguments.probe) {
    std::cout << name_of(probe_distance(conditions.cpus, arguments.plan.far_ns)) << '\n';
    return 0;
  }
  // Appending nothing reveals a bad path before the run, and keeps an earlier chart intact.
  if (!arguments.chart.empty()) write_file(arguments.chart, "", std::ios::app);
  conditions.programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  Contenders contenders = standard_contenders(conditions);
  for (const auto& [transport, test, label, command] : arguments.others) {
    contenders[command] = shell_contender(command, conditions);
  }

  const Outcome outcome =
      run_interleaved(contenders, runnable_rows(rows, contenders), arguments.plan, conditions.cpus);
  std::cout << outcome.results.table(rows) << '\n';
  print_conditions(arguments, outcome);
  if (!arguments.chart.empty()) {
    const Distance preferred = arguments.plan.state == "far" ? Distance::kFar : Distance::kNear;
    write_file(arguments.chart, draw_chart(outcome.results, rows, preferred), std::ios::trunc);
  }
  return outcome.failed.empty() ? 0 : 1;
}

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) try {
  rpc::bench::reserve_standard_descriptors();
  return rpc::peers::run_peers(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "rpc-peers: " << error.what() << '\n';
  return 1;
}
