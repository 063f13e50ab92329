// The report as text for a terminal.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "report/findings.h"
#include "report/report.h"
#include "report/sessions.h"

namespace rpc::bench {
namespace {

// Three or more significant digits, with no exponent.
std::string rounded(double value) {
  if (value == 0 || value >= 100) return fmt::format("{:.0f}", value);
  return fmt::format("{:.{}f}", value, 2 - static_cast<int>(std::floor(std::log10(value))));
}

std::string scaled(double per_second) {
  if (per_second >= 1e6) return rounded(per_second / 1e6) + " M";
  if (per_second >= 1e3) return rounded(per_second / 1e3) + " k";
  return rounded(per_second) + " ";
}

std::string percentiles_text(const Histogram& histogram) {
  if (histogram.count() == 0) return "not measured";
  if (!quantile_us(histogram, 1)) return "too short to measure";
  const auto at = [&](double fraction) {
    const std::optional<double> time = quantile_us(histogram, fraction);
    return time ? rounded(*time) : "-";
  };
  return fmt::format("p50 {}, p99 {}, p99.9 {}, max {} us{}", at(0.5), at(0.99), at(0.999), at(1),
                     quantile_us(histogram, 0.5) ? "" : " (- is too short to measure)");
}

bool counts_messages(std::string_view workload) { return workload == "stream"; }

std::string_view rate_unit(std::string_view workload) {
  return counts_messages(workload) ? "messages/s" : "RPCs/s";
}

std::string rate_text(const Tally& tally, std::string_view workload) {
  if (tally.elapsed == Duration::zero()) return "rate not measured";
  return fmt::format("{}{}, {} Gbit/s goodput", scaled(tally.per_second(tally.completed)),
                     rate_unit(workload), rounded(tally.gbps(tally.payload_bytes)));
}

std::string overload_text(const Tally& tally) {
  return fmt::format("{}calls/s offered, {} refused, {} missed the deadline",
                     scaled(tally.per_second(tally.offered)), tally.refused, tally.missed_deadline);
}

std::string brief_text(const Tally& tally, std::string_view workload) {
  return fmt::format("{}; {}{}", rate_text(tally, workload),
                     tally.latency.count() > 0 ? "" : "latency ", percentiles_text(tally.latency)) +
         (tally.counts_overload() ? "; " + overload_text(tally) : "");
}

std::string baseline_text(const Baseline& bare, const Tally& total) {
  std::string text =
      fmt::format("{}RPCs/s, {} Gbit/s", scaled(bare.rpcs_per_second), rounded(bare.goodput_gbps));
  if (bare.latency_p50_us) text += fmt::format(", p50 {} us", rounded(*bare.latency_p50_us));
  text += fmt::format(" (one pair, {})", bare.method);
  if (bare.rpcs_per_second == 0) return text;
  return text + fmt::format("; the run has {} times that rate",
                            rounded(total.per_second(total.completed) / bare.rpcs_per_second));
}

// Without --verify, rpc-bench looks for neither wrong bytes nor repeats.
std::string faults_text(const RunRecord& run, const Tally& total) {
  const bool is_unchecked = std::ranges::any_of(run.config, [](const ConfigEntry& entry) {
    return entry.name == "verify" && entry.value == Value(false);
  });
  const std::string checked =
      is_unchecked && total.corrupted + total.duplicated == 0
          ? "not verified"
          : fmt::format("{} corrupted, {} duplicated", total.corrupted, total.duplicated);
  return fmt::format("{} failed, {} retransmissions, {}", total.failed,
                     total.counters.retransmissions, checked);
}

std::string session_table(const RunRecord& run) {
  const std::vector<SessionFigure> figures = session_figures(run);
  if (figures.front().values.size() == 0) return {};
  std::string text = fmt::format("  {:<28}{:>10}{:>10}{:>10}{:>10}{:>10}\n",
                                 fmt::format("per session, over {}", figures.front().values.size()),
                                 "min", "p5", "p50", "p95", "max");
  for (const SessionFigure& figure : figures) {
    text += fmt::format("    {:<26}", figure.label);
    if (figure.values.size() == 0) {
      text += "   none: no session is paced\n";
      continue;
    }
    for (const double fraction : {0.0, 0.05, 0.5, 0.95, 1.0}) {
      text += fmt::format("{:>10}", rounded(figure.values.quantile(fraction)));
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::string summarize(const RunRecord& run) {
  const Tally total = total_of(run);
  std::string text = fmt::format("{}: {} {} in {} s{}\n", run.workload, total.completed,
                                 counts_messages(run.workload) ? "messages" : "calls",
                                 rounded(to_seconds(total.elapsed)),
                                 run.network.empty() ? "" : " of simulated time");
  const auto row = [&](std::string_view label, const std::string& value) {
    text += fmt::format("  {:<18}{}\n", label, value);
  };
  const std::string packets = scaled(total.per_second(total.counters.packets_sent)) + "packets/s";
  if (traffic_names(run).empty() && counts_messages(run.workload)) {
    row("served", "the writers count what was read; use --merge on to see it here");
  } else if (traffic_names(run).empty()) {
    row("served", fmt::format("{}requests/s, {}",
                              scaled(total.per_second(total.counters.requests_handled)), packets));
  } else {
    row("rate", fmt::format("{}, {}", rate_text(total, run.workload), packets));
  }
  if (total.counters.direct_transfers > 0) {
    row("direct transfers",
        fmt::format("{} Gbit/s, in no packets", rounded(total.gbps(total.counters.direct_bytes))));
  }
  if (total.counts_overload() && traffic_names(run).size() == 1)
    row("overload", overload_text(total));
  row("call latency", percentiles_text(total.latency));
  row("packet round trip", percentiles_text(total.rtt));
  row("faults", faults_text(run, total));
  for (const ConfigEntry& entry : run.config) {
    if (entry.name == "security" && entry.value) row("security", to_string(*entry.value));
  }
  const std::vector<std::string_view> names = traffic_names(run);
  for (const std::string_view name : names) {
    if (names.size() == 1) break;
    row(name, brief_text(total_of(run, name), run.workload));
  }
  if (!names.empty()) {
    const std::optional<double> fairness = session_goodputs_gbps(run, names.front()).fairness();
    if (fairness) row("fairness", fmt::format("{:.3f} (Jain's index over sessions)", *fairness));
  }
  if (run.baseline) row("bare echo", baseline_text(*run.baseline, total));
  text += session_table(run);
  const std::vector<Finding> findings = find_limits(run);
  if (findings.empty() && run.errors.empty() && !names.empty()) {
    text += "No finding: nothing in this report is saturated, so the load itself sets the rate.\n";
  }
  for (const Finding& finding : findings) {
    text += fmt::format("[{}] {}\n", finding.code, finding.message);
  }
  return text;
}

std::string headline(const RunRecord& run) { return brief_text(total_of(run), run.workload); }

std::string summarize(const SamplePoint& point, std::string_view workload) {
  if (point.served_per_second) {
    return fmt::format("{:8.3f} s {:>8}RPCs/s served   {} retransmissions\n",
                       to_seconds(point.time), scaled(*point.served_per_second),
                       point.retransmissions);
  }
  const auto time = [](const std::optional<Duration>& value) {
    return value ? rounded(to_us(*value)) : "-";
  };
  return fmt::format("{:8.3f} s {:>8}{} {:>8} Gbit/s   p50 {} us, p99 {} us   {} retransmissions\n",
                     to_seconds(point.time), scaled(point.rpcs_per_second), rate_unit(workload),
                     rounded(point.goodput_gbps), time(point.latency_p50), time(point.latency_p99),
                     point.retransmissions);
}

}  // namespace rpc::bench
