#include "report/summary.h"

#include <fmt/format.h>

#include <cmath>

#include "report/sessions.h"

namespace rpc::bench {
namespace {

double number(const Json& value) { return value.is_null() ? 0 : value.get<double>(); }

// Three or more significant digits with no exponent, or "-" for null.
std::string rounded(const Json& figure) {
  if (figure.is_null()) return "-";
  const double value = figure;
  if (value == 0 || value >= 100) return fmt::format("{:.0f}", value);
  return fmt::format("{:.{}f}", value, 2 - static_cast<int>(std::floor(std::log10(value))));
}

std::string with_prefix(const Json& per_second) {
  const double rate = number(per_second);
  if (rate >= 1e6) return rounded(rate / 1e6) + " M";
  return rate >= 1e3 ? rounded(rate / 1e3) + " k" : rounded(rate) + " ";
}

std::string percentiles_text(const Json& times) {
  if (times["count"] == 0) return "not measured";
  if (times["max"].is_null()) return "too short to measure";
  return fmt::format("p50 {}, p99 {}, p99.9 {}, max {} us{}", rounded(times["p50"]),
                     rounded(times["p99"]), rounded(times["p999"]), rounded(times["max"]),
                     times["p50"].is_null() ? " (- is too short to measure)" : "");
}

std::string_view rate_unit(std::string_view workload) {
  return workload == "stream" ? "messages/s" : "RPCs/s";
}

std::string rate_text(const Json& results, std::string_view workload) {
  if (results["rpcs_per_second"].is_null()) return "rate not measured";
  return fmt::format("{}{}, {} Gbit/s goodput", with_prefix(results["rpcs_per_second"]),
                     rate_unit(workload), rounded(results["goodput_gbps"]));
}

std::string overload_text(const Json& overload) {
  return fmt::format("{}calls/s offered, {} refused, {} missed the deadline",
                     with_prefix(overload["offered_per_second"]), overload["refused"].dump(),
                     overload["missed_deadline"].dump());
}

std::string baseline_text(const Json& bare, const Json& results) {
  const double rate = number(bare["rpcs_per_second"]);
  std::string text =
      fmt::format("{}RPCs/s, {} Gbit/s", with_prefix(rate), rounded(bare["goodput_gbps"]));
  const Json& median = bare["latency_us"]["p50"];
  if (!median.is_null()) text += fmt::format(", p50 {} us", rounded(median));
  text += fmt::format(" (one pair, {})", bare["method"].get<std::string>());
  if (rate == 0) return text;
  return text + fmt::format("; the run has {} times that rate",
                            rounded(number(results["rpcs_per_second"]) / rate));
}

std::string faults_text(const Json& results, const Json& config) {
  // Without --verify, rpc-bench does not look for corruption or repeats, so a 0 would mislead.
  const bool is_unchecked = config.contains("verify") && config["verify"]["value"] == false &&
                            results["corrupted"] == 0 && results["duplicated"] == 0;
  const std::string checked = fmt::format(
      "{} corrupted, {} duplicated", results["corrupted"].dump(), results["duplicated"].dump());
  return fmt::format("{} failed, {} retransmissions, {}", results["failed"].dump(),
                     results["retransmissions"].dump(), is_unchecked ? "not verified" : checked);
}

std::string session_table(const Json& sessions) {
  const std::size_t count = sessions["goodput_gbps"]["count"];
  if (count == 0) return {};
  std::string text = fmt::format("  per session, over {:<10}{:>10}{:>10}{:>10}{:>10}{:>10}\n",
                                 count, "min", "p5", "p50", "p95", "max");
  for (const SessionFigure& figure : session_figures()) {
    const Json& values = sessions[figure.name];
    std::string cells;
    for (const char* column : {"min", "p5", "p50", "p95", "max"}) {
      cells += fmt::format("{:>10}", rounded(values[column]));
    }
    if (values["count"] == 0) cells = "   none: no session is paced";
    text += fmt::format("    {:<26}{}\n", figure.label, cells);
  }
  return text;
}

}  // namespace

std::string summarize(const Json& report) {
  const std::string workload = report["workload"];
  const Json& results = report["results"];
  const Json& traffic = results["traffic"];
  const Json& counters = results["counters"];
  const double seconds = results["measured_seconds"];
  const auto per_second = [&](const char* counter) {
    return seconds > 0 ? number(counters[counter]) / seconds : 0;
  };
  std::string text = fmt::format("{}: {} {} in {} s{}\n", workload, results["completed"].dump(),
                                 workload == "stream" ? "messages" : "calls", rounded(seconds),
                                 report["network"].is_null() ? "" : " of simulated time");
  const auto row = [&](std::string_view label, const std::string& value) {
    text += fmt::format("  {:<18}{}\n", label, value);
  };
  const std::string packets = with_prefix(results["packets_per_second"]) + "packets/s";
  if (!traffic.empty()) {
    row("rate", rate_text(results, workload) + ", " + packets);
  } else if (workload == "stream") {
    row("served", "the writers count what was read; use --merge on to see it here");
  } else {
    row("served", with_prefix(per_second("requests_handled")) + "requests/s, " + packets);
  }
  if (counters["direct_transfers"] != 0) {
    row("direct transfers", rounded(per_second("direct_bytes") * 8e-9) + " Gbit/s, in no packets");
  }
  if (counters["cooperative_copy_bytes"] != 0) {
    row("cooperative copy",
        rounded(per_second("cooperative_copy_bytes") * 8e-9) + " Gbit/s, copied by the senders");
  }
  if (!results["overload"].is_null() && traffic.size() == 1)
    row("overload", overload_text(results["overload"]));
  row("call latency", percentiles_text(results["latency_us"]));
  row("packet round trip", percentiles_text(results["rtt_us"]));
  row("faults", faults_text(results, report["config"]));
  const Json security = report.value("/config/security/value"_json_pointer, Json());
  if (security.is_string()) row("security", security);
  for (const auto& [name, part] : traffic.items()) {
    if (traffic.size() > 1) row(name, headline(part, workload));
  }
  if (!results["fairness"].is_null()) {
    row("fairness",
        fmt::format("{:.3f} (Jain's index over sessions)", number(results["fairness"])));
  }
  if (!report["baseline"].is_null()) row("bare echo", baseline_text(report["baseline"], results));
  text += session_table(results["sessions"]);
  if (report["findings"].empty() && report["errors"].empty() && !traffic.empty()) {
    text += "No finding: nothing in this report is saturated, so the load itself sets the rate.\n";
  }
  for (const Json& finding : report["findings"]) {
    text += fmt::format("[{}] {}\n", finding["code"].get<std::string>(),
                        finding["message"].get<std::string>());
  }
  return text;
}

std::string headline(const Json& results, std::string_view workload) {
  const Json& latency = results["latency_us"];
  return rate_text(results, workload) + (latency["count"] == 0 ? "; latency " : "; ") +
         percentiles_text(latency) +
         (results["overload"].is_null() ? "" : "; " + overload_text(results["overload"]));
}

std::string progress_line(const Tally& interval, Duration time, std::string_view workload) {
  const Counters& counters = interval.counters;
  if (counters.requests_handled > 0 && counters.calls_started + interval.completed == 0) {
    return fmt::format("{:8.3f} s {:>8}RPCs/s served   {} retransmissions\n", to_seconds(time),
                       with_prefix(interval.per_second(counters.requests_handled)),
                       counters.retransmissions);
  }
  const Json results = tally_json(interval);
  return fmt::format("{:8.3f} s {:>8}{} {:>8} Gbit/s   p50 {} us, p99 {} us   {} retransmissions\n",
                     to_seconds(time), with_prefix(results["rpcs_per_second"]), rate_unit(workload),
                     rounded(results["goodput_gbps"]), rounded(results["latency_us"]["p50"]),
                     rounded(results["latency_us"]["p99"]), counters.retransmissions);
}

}  // namespace rpc::bench
