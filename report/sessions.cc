#include "report/sessions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rpc::bench {
namespace {

template <Duration SessionStats::* Field>
Json time_us(const SessionRecord& session, const Tally& /*thread*/) {
  return to_us(session.stats.*Field);
}

Json goodput_gbps(const SessionRecord& session, const Tally& thread) {
  return session.accepted ? Json() : Json(thread.gbps(session.payload_bytes));
}

Json pacing_gbps(const SessionRecord& session, const Tally& /*thread*/) {
  return session.stats.rate_gbps > 0 ? Json(session.stats.rate_gbps) : Json();
}

constexpr auto kFigures = std::to_array<SessionFigure>({
    {"goodput_gbps", "goodput (Gbit/s)", goodput_gbps},
    {"rate_gbps", "pacing rate (Gbit/s)", pacing_gbps},
    {"window_bytes", "window (bytes)",
     [](const SessionRecord& session, const Tally&) { return Json(session.stats.window_bytes); }},
    {"smoothed_rtt_us", "network round trip (us)", time_us<&SessionStats::smoothed_rtt>},
    {"rate_limited_us", "held by rate (us)", time_us<&SessionStats::rate_limited>},
    {"window_limited_us", "held by window (us)", time_us<&SessionStats::window_limited>},
    {"grant_limited_us", "held by grants (us)", time_us<&SessionStats::grant_limited>},
});

// Collects a figure from the servers' side of the sessions, or from the callers of `traffic`.
std::vector<double> collect(const RunRecord& run, const SessionFigure& figure, bool from_servers,
                            std::string_view traffic) {
  std::vector<double> values;
  for (const ThreadRecord* thread : run.threads()) {
    if (!from_servers && thread->traffic != traffic) continue;
    for (const SessionRecord& session : thread->sessions) {
      const Json value = figure.of(session, thread->tally);
      if (session.accepted == from_servers && value.is_number()) values.push_back(value);
    }
  }
  std::ranges::sort(values);
  return values;
}

}  // namespace

std::span<const SessionFigure> session_figures() { return kFigures; }

Json session_percentiles(const RunRecord& run) {
  const std::vector<std::string_view> names = run.traffic_names();
  // Congestion control acts on the side that sends more. A server records its sessions only if it
  // is that side. Goodput is always counted by the callers.
  const bool servers_send = std::ranges::any_of(run.threads(), [](const ThreadRecord* thread) {
    return std::ranges::any_of(thread->sessions, &SessionRecord::accepted);
  });
  Json table;
  for (const SessionFigure& figure : kFigures) {
    const std::vector<double> values = collect(
        run, figure, servers_send && figure.of != goodput_gbps, names.empty() ? "" : names.front());
    const auto at = [&](double fraction) {
      return values.empty() ? Json() : Json(quantile(values, fraction));
    };
    table[figure.name] = {{"min", at(0)},    {"p5", at(0.05)}, {"p50", at(0.5)},
                          {"p95", at(0.95)}, {"max", at(1)},   {"count", values.size()}};
  }
  return table;
}

Json fairness(const RunRecord& run, std::string_view traffic) {
  const std::vector<double> goodputs = collect(run, kFigures.front(), false, traffic);
  const double sum = std::accumulate(goodputs.begin(), goodputs.end(), 0.0);
  const double squares =
      std::inner_product(goodputs.begin(), goodputs.end(), goodputs.begin(), 0.0);
  if (squares == 0) return nullptr;
  return std::min(1.0, sum * sum / (static_cast<double>(goodputs.size()) * squares));
}

double quantile(std::vector<double> values, double fraction) {
  const double rank = std::max(1.0, std::ceil(fraction * static_cast<double>(values.size())));
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(rank) - 1;
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace rpc::bench
