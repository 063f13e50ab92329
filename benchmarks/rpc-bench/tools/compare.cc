// `rpc-bench compare`: what differs between two sets of runs, and whether the second is worse.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "benchmarks/rpc-bench/tools/saved_report.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"
#include "report/sessions.h"

namespace rpc::bench {
namespace {

using Repetitions = std::vector<const SavedReport*>;
using NamedTexts = std::map<std::string, std::string>;

struct Metric {
  const char* name;
  /// 1 if more is better, -1 if less is, and 0 if it is shown but not judged.
  int better;
};

constexpr auto kMetrics = std::to_array<Metric>({{"rpcs_per_second", 1},
                                                 {"goodput_gbps", 1},
                                                 {"latency_us.p50", -1},
                                                 {"latency_us.p99", -1},
                                                 {"latency_us.p999", 0},
                                                 {"rtt_us.p50", 0},
                                                 {"rtt_us.p99", 0},
                                                 {"packets_per_second", 0},
                                                 {"fairness", 0},
                                                 {"retransmissions", 0},
                                                 {"failed", 0},
                                                 {"corrupted", 0},
                                                 {"duplicated", 0}});

// File names and automatic ports are left out, since they would differ between any two runs.
NamedTexts settings_of(const SavedReport& report, Source at_least = Source::kDefault) {
  NamedTexts settings{{"workload", report.workload}};
  for (const ConfigEntry& entry : report.config) {
    const bool is_incidental =
        scope_of(entry.name) == Scope::kCommand ||
        ((entry.name == "address" || entry.name == "key_file") && entry.source < Source::kFile);
    if (entry.value && entry.source >= at_least && !is_incidental) {
      settings[entry.name] = to_string(*entry.value);
    }
  }
  return settings;
}

// The given flags that are not the same in all of the runs.
std::set<std::string> varied_flags(std::span<const SavedReport> reports) {
  std::map<std::pair<std::string, std::string>, std::size_t> uses;
  for (const SavedReport& report : reports) {
    for (const auto& setting : settings_of(report, Source::kFile)) ++uses[setting];
  }
  std::set<std::string> names;
  for (const auto& [setting, count] : uses) {
    if (count < reports.size()) names.insert(setting.first);
  }
  return names;
}

std::map<std::string, Repetitions> cells_of(std::span<const SavedReport> reports,
                                            const std::set<std::string>& varied) {
  std::map<std::string, Repetitions> cells;
  for (const SavedReport& report : reports) {
    std::string label;
    for (const auto& [name, text] : settings_of(report, Source::kFile)) {
      if (varied.contains(name)) label += fmt::format(" {}={}", name, text);
    }
    cells[label].push_back(&report);
  }
  return cells;
}

bool is_clean(const SavedReport& run) {
  return run.errors.empty() && run.result("failed").value_or(0) == 0 &&
         run.result("corrupted").value_or(0) == 0 && run.result("duplicated").value_or(0) == 0;
}

// A failed run would lower the mean and widen the spread, and either could hide a regression.
Repetitions clean_ones_if_any(const Repetitions& runs) {
  Repetitions clean = runs;
  std::erase_if(clean, [](const SavedReport* run) { return !is_clean(*run); });
  return clean.empty() ? runs : clean;
}

std::string difference_table(std::string_view title, NamedTexts before, NamedTexts after) {
  for (const auto& [name, text] : before) after.emplace(name, "(none)");
  std::string rows;
  for (const auto& [name, text] : after) {
    const std::string& earlier = before.emplace(name, "(none)").first->second;
    if (earlier != text) rows += fmt::format("  {:<30} {} -> {}\n", name, earlier, text);
  }
  return fmt::format("{} that differ:{}\n{}", title, rows.empty() ? " none" : "", rows);
}

struct Estimate {
  double mean = 0;
  /// One standard deviation.
  std::optional<double> spread = {};
};

Estimate mean_and_spread(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  if (values.size() < 2) return {mean};
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / (count - 1))};
}

// This uses the median absolute deviation, so that one stalled interval cannot inflate the spread.
std::optional<double> spread_of_series(const std::vector<double>& values) {
  if (values.size() < 2) return std::nullopt;
  const double middle = quantile(values, 0.5);
  std::vector<double> deviations = values;
  for (double& value : deviations) value = std::abs(value - middle);
  constexpr double kDeviationsPerMedian = 1.4826;
  return kDeviationsPerMedian * quantile(deviations, 0.5);
}

std::optional<Estimate> estimate(const Repetitions& runs, const std::string& name) {
  std::vector<double> values;
  for (const SavedReport* run : runs) {
    if (const std::optional<double> value = run->result(name)) values.push_back(*value);
  }
  if (values.empty()) return std::nullopt;
  Estimate found = mean_and_spread(values);
  const auto series = runs.front()->series.find(name);
  if (runs.size() == 1 && series != runs.front()->series.end()) {
    found.spread = spread_of_series(series->second);
  }
  return found;
}

std::string estimate_text(const std::optional<Estimate>& value) {
  if (!value) return fmt::format("{:>12} {:<9}", "-", "");
  const bool has_spread = value->spread && value->mean != 0;
  return fmt::format(
      "{:>12} {:<9}",
      value->mean >= 1000 ? fmt::format("{:.0f}", value->mean) : fmt::format("{:.4g}", value->mean),
      has_spread ? fmt::format("+-{:.1f}%", 100 * *value->spread / value->mean) : "");
}

void compare_results(const Repetitions& before, const Repetitions& after, double threshold_percent,
                     Comparison& out) {
  const auto basis = [](const Repetitions& runs) {
    return runs.size() == 1 ? "one run's time series" : fmt::format("{} runs", runs.size());
  };
  out.text += fmt::format("Results, with one standard deviation (A: {}; B: {}):\n", basis(before),
                          basis(after));
  out.text +=
      fmt::format("  {:<20}{:>12} {:<9}{:>12} {:<9}{:>9}\n", "", "A", "", "B", "", "change");
  for (const Metric& metric : kMetrics) {
    const std::optional<Estimate> a = estimate(before, metric.name);
    const std::optional<Estimate> b = estimate(after, metric.name);
    std::string verdict;
    if (a && b && a->mean > 0) {
      const double percent = 100 * (b->mean - a->mean) / a->mean;
      verdict = fmt::format("{:>+8.1f}%", percent);
      if (metric.better != 0 && std::abs(percent) > threshold_percent) {
        const bool is_noise =
            std::abs(b->mean - a->mean) <= a->spread.value_or(0) + b->spread.value_or(0);
        const bool is_worse = percent * metric.better < 0;
        verdict += is_noise ? "  within the spread" : (is_worse ? "  REGRESSION" : "  better");
        out.has_regression |= is_worse && !is_noise;
      }
    }
    out.text +=
        fmt::format("  {:<20}{}{}{}\n", metric.name, estimate_text(a), estimate_text(b), verdict);
  }
}

void compare_cell(const Repetitions& before, const Repetitions& after, double threshold_percent,
                  Comparison& out) {
  const Repetitions counted_before = clean_ones_if_any(before);
  const Repetitions counted_after = clean_ones_if_any(after);
  const SavedReport& a = *counted_before.front();
  const SavedReport& b = *counted_after.front();
  out.text += difference_table("Settings", settings_of(a), settings_of(b));
  out.text += difference_table("Facts of the environment", a.environment, b.environment);
  compare_results(counted_before, counted_after, threshold_percent, out);
  if (a.finding_codes != b.finding_codes) {
    out.text += fmt::format("Findings: [{}] -> [{}]\n", fmt::join(a.finding_codes, ", "),
                            fmt::join(b.finding_codes, ", "));
  }
  for (const SavedReport* run : before) {
    if (!is_clean(*run)) out.text += fmt::format("A's run {} was not clean.\n", run->path);
  }
  for (const SavedReport* run : after) {
    if (is_clean(*run)) continue;
    out.text +=
        fmt::format("REGRESSION: {} was not clean. {}\n", run->path, fmt::join(run->errors, "; "));
    out.has_regression = true;
  }
}

}  // namespace

Comparison compare(std::span<const SavedReport> before, std::span<const SavedReport> after,
                   double threshold_percent) {
  std::set<std::string> varied = varied_flags(before);
  varied.merge(varied_flags(after));
  const std::map<std::string, Repetitions> cells_before = cells_of(before, varied);
  const std::map<std::string, Repetitions> cells_after = cells_of(after, varied);
  Comparison out;
  std::size_t matched = 0;
  for (const auto& [label, runs] : cells_before) {
    if (!label.empty()) out.text += fmt::format("\n=={}\n", label);
    if (cells_after.contains(label)) {
      compare_cell(runs, cells_after.at(label), threshold_percent, out);
      ++matched;
    } else {
      out.text += "REGRESSION: B has no such run.\n";
      out.has_regression = true;
    }
  }
  for (const auto& [label, runs] : cells_after) {
    if (!cells_before.contains(label)) out.text += fmt::format("\n=={}\nOnly B has it.\n", label);
  }
  if (matched == 0)
    throw BadUsage("A and B vary --{}, and none of their runs match", fmt::join(varied, ", --"));
  out.text += out.has_regression ? "B is worse than A.\n" : "B is no worse than A.\n";
  return out;
}

}  // namespace rpc::bench
