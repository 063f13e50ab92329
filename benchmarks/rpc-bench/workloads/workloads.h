// The workloads: their flags, and how those become a plan for every thread.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/load/plan.h"

namespace rpc::bench {

struct Workload {
  std::string_view name;
  std::string_view summary;
  /// Defines the traffic and each thread's targets. `make_plan` then applies the common flags.
  Plan (*lay_out)(Config& config);
  /// Its own flags, followed by the common ones.
  std::vector<Flag> flags;

  Config defaults() const { return {name, flags}; }
  bool has(std::string_view flag) const {
    return std::ranges::any_of(flags, [&](const Flag& own) { return own.spec.name == flag; });
  }
};

std::span<const Workload> workloads();

/// Throws `BadUsage` if there is none.
const Workload& workload_named(std::string_view name);

/// The flags that every workload has, including the library's settings.
const std::vector<Flag>& common_flags();

/// The scope of a common flag. Any other name is taken for a workload's own, which is `kRun`.
Scope scope_of(std::string_view flag);

/// Checks the flags against each other, and records its automatic choices in `config`.
Plan make_plan(Config& config);

Plan lay_out_isolation(Config& config);

/// How many processes and threads a workload puts into a traffic pattern.
struct Layout {
  std::string_view default_pattern = "incast";
  int processes = 2;
  /// The first so many processes are the servers of an incast.
  int servers = 1;
  /// The threads of a process that only serves, and of one that calls.
  int server_threads = 1;
  int client_threads = 1;
  /// If false, each caller calls only one thread of a target process.
  bool calls_every_thread = true;
};

/// Gives each thread its targets by the pattern that --pattern names.
std::vector<std::vector<ThreadPlan>> threads_by_pattern(Config& config, const Layout& layout);

/// The request sizes that --payload asks for. `size` is the workload's own request size.
RequestSizes chosen_sizes(std::size_t size, const Config& config);

/// The values of --pattern and of --payload, separated by '|'.
std::string pattern_choices();
std::string payload_choices();

/// Joins the names of a table's rows.
template <typename Table>
std::string join_names(const Table& table, std::string_view separator = "|") {
  std::vector<std::string> names(table.size());
  std::ranges::transform(table, names.begin(), [](const auto& row) { return row.name; });
  return fmt::format("{}", fmt::join(names, separator));
}

}  // namespace rpc::bench
