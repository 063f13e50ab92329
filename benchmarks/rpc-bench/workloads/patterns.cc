// Traffic patterns, which say which processes call which. To add one, add a row to `kPatterns`.
#include <array>

#include "benchmarks/rpc-bench/workloads/workloads.h"

namespace rpc::bench {
namespace {

struct Pattern {
  std::string_view name;
  /// Whether process `from` calls the other process `to`. A process that calls none only serves.
  bool (*calls)(int from, int to, const Layout& run);
};

constexpr auto kPatterns = std::to_array<Pattern>({
    {"all_to_all", [](int, int, const Layout&) { return true; }},
    {"incast",
     [](int from, int to, const Layout& run) { return from >= run.servers && to < run.servers; }},
    {"fan_out", [](int from, int, const Layout&) { return from == 0; }},
    {"pairs", [](int from, int to, const Layout&) { return from % 2 == 1 && to == from - 1; }},
    {"ring", [](int from, int to, const Layout& run) { return to == (from + 1) % run.processes; }},
});

}  // namespace

std::string pattern_choices() { return join_names(kPatterns); }

std::vector<std::vector<ThreadPlan>> threads_by_pattern(Config& config, const Layout& layout) {
  const bool is_dumbbell = config.is_simulated() && config.text("sim_topology") == "dumbbell";
  config.choose("pattern", std::string(is_dumbbell ? "pairs" : layout.default_pattern));
  const Pattern& pattern = *std::ranges::find(kPatterns, config.text("pattern"), &Pattern::name);

  const int count = layout.processes;
  std::vector<std::vector<int>> callees(count);
  std::vector<std::vector<ThreadPlan>> processes(count);
  std::vector<bool> is_called(count);
  std::size_t threads = 0;
  for (int from = 0; from < count; ++from) {
    for (int to = 0; to < count; ++to) {
      if (from == to || !pattern.calls(from, to, layout)) continue;
      callees[from].push_back(to);
      is_called[to] = true;
    }
    processes[from].resize(callees[from].empty() ? layout.server_threads : layout.client_threads);
    threads += processes[from].size();
  }
  if (threads > kMaxThreads) {
    throw BadUsage("--num_processes {} makes {} threads, and the limit is {}", count, threads,
                   kMaxThreads);
  }

  int caller = 0;
  for (int from = 0; from < count; ++from) {
    if (callees[from].empty() && is_called[from]) continue;
    if (callees[from].empty()) {
      throw BadUsage("--pattern {} with --num_processes {} leaves process {} with nothing to do",
                     pattern.name, count, from);
    }
    for (ThreadPlan& thread : processes[from]) {
      for (const int to : callees[from]) {
        const auto size = static_cast<int>(processes[to].size());
        for (int target = 0; target < size; ++target) {
          if (layout.calls_every_thread || target == caller % size)
            thread.targets.push_back({to, target});
        }
      }
      ++caller;
    }
  }
  return processes;
}

}  // namespace rpc::bench
