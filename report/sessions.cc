#include "report/sessions.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace rpc::bench {

Distribution::Distribution(std::vector<double> values) : values_(std::move(values)) {
  std::ranges::sort(values_);
}

double Distribution::quantile(double fraction) const {
  const auto rank = static_cast<std::size_t>(std::ceil(fraction * static_cast<double>(size())));
  return values_[std::clamp<std::size_t>(rank, 1, size()) - 1];
}

std::optional<double> Distribution::fairness() const {
  const double sum = std::accumulate(values_.begin(), values_.end(), 0.0);
  const double squares = std::inner_product(values_.begin(), values_.end(), values_.begin(), 0.0);
  if (squares == 0) return std::nullopt;
  return std::min(1.0, sum * sum / (static_cast<double>(size()) * squares));
}

Distribution session_goodputs_gbps(const RunRecord& run, std::string_view traffic) {
  std::vector<double> goodputs;
  for (const ProcessRecord& process : run.processes) {
    for (const ThreadRecord& thread : process.threads) {
      if (thread.traffic != traffic) continue;
      for (const SessionRecord& session : thread.sessions) {
        if (!session.accepted) goodputs.push_back(thread.tally.gbps(session.payload_bytes));
      }
    }
  }
  return Distribution(std::move(goodputs));
}

std::vector<SessionFigure> session_figures(const RunRecord& run) {
  // A server records its side of a session only when that is the side that sends more.
  const std::vector<std::string_view> names = traffic_names(run);
  const std::string_view main = names.empty() ? std::string_view() : names.front();
  std::vector<const SessionStats*> made;
  std::vector<const SessionStats*> accepted;
  for (const ProcessRecord& process : run.processes) {
    for (const ThreadRecord& thread : process.threads) {
      for (const SessionRecord& session : thread.sessions) {
        if (session.accepted || thread.traffic == main)
          (session.accepted ? accepted : made).push_back(&session.stats);
      }
    }
  }
  const auto over_senders = [&](auto figure) {
    std::vector<double> values;
    for (const SessionStats* stats : accepted.empty() ? made : accepted) {
      if (const std::optional<double> value = figure(*stats)) values.push_back(*value);
    }
    return Distribution(std::move(values));
  };
  const auto time_us = [&](Duration SessionStats::* field) {
    return over_senders([&](const SessionStats& stats) { return to_us(stats.*field); });
  };
  return {
      {"goodput_gbps", "goodput (Gbit/s)", session_goodputs_gbps(run, main)},
      {"rate_gbps", "pacing rate (Gbit/s)", over_senders([](const SessionStats& stats) {
         return stats.rate_gbps > 0 ? std::optional(stats.rate_gbps) : std::nullopt;
       })},
      {"window_bytes", "window (bytes)",
       over_senders([](const SessionStats& stats) -> double { return stats.window_bytes; })},
      {"smoothed_rtt_us", "network round trip (us)", time_us(&SessionStats::smoothed_rtt)},
      {"rate_limited_us", "held by rate (us)", time_us(&SessionStats::rate_limited)},
      {"window_limited_us", "held by window (us)", time_us(&SessionStats::window_limited)},
      {"grant_limited_us", "held by grants (us)", time_us(&SessionStats::grant_limited)},
  };
}

std::vector<std::string_view> traffic_names(const RunRecord& run) {
  std::vector<std::string_view> names;
  for (const ProcessRecord& process : run.processes) {
    for (const ThreadRecord& thread : process.threads) {
      if (!thread.traffic.empty() && std::ranges::find(names, thread.traffic) == names.end()) {
        names.emplace_back(thread.traffic);
      }
    }
  }
  return names;
}

}  // namespace rpc::bench
