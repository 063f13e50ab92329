#include "report/records.h"

#include <algorithm>

namespace rpc::bench {

void Tally::merge(const Tally& other) {
  elapsed = std::max(elapsed, other.elapsed);
  completed += other.completed;
  payload_bytes += other.payload_bytes;
  failed += other.failed;
  corrupted += other.corrupted;
  duplicated += other.duplicated;
  offered += other.offered;
  refused += other.refused;
  missed_deadline += other.missed_deadline;
  latency.merge(other.latency);
  rtt.merge(other.rtt);
  for (const CounterSpec& spec : counter_specs())
    counters.*spec.field += other.counters.*spec.field;
}

Tally Tally::since(const Tally& earlier) const {
  Tally change = *this;
  change.elapsed -= earlier.elapsed;
  change.completed -= earlier.completed;
  change.payload_bytes -= earlier.payload_bytes;
  change.failed -= earlier.failed;
  change.corrupted -= earlier.corrupted;
  change.duplicated -= earlier.duplicated;
  change.offered -= earlier.offered;
  change.refused -= earlier.refused;
  change.missed_deadline -= earlier.missed_deadline;
  change.latency.subtract(earlier.latency);
  change.rtt.subtract(earlier.rtt);
  for (const CounterSpec& spec : counter_specs()) {
    if (!spec.is_level) change.counters.*spec.field -= earlier.counters.*spec.field;
  }
  return change;
}

double Tally::per_second(std::uint64_t count) const {
  return elapsed > Duration::zero() ? static_cast<double>(count) / to_seconds(elapsed) : 0;
}

Tally total_of(const RunRecord& run, std::optional<std::string_view> traffic) {
  Tally total;
  Duration calling{};
  for (const ProcessRecord& process : run.processes) {
    for (const ThreadRecord& thread : process.threads) {
      if (traffic && thread.traffic != *traffic) continue;
      total.merge(thread.tally);
      if (!thread.traffic.empty()) calling = std::max(calling, thread.tally.elapsed);
    }
  }
  if (calling > Duration::zero()) total.elapsed = calling;
  return total;
}

std::optional<double> quantile_us(const Histogram& histogram, double fraction) {
  const Duration time = histogram.quantile(fraction);
  return time > Duration::zero() ? std::optional(to_us(time)) : std::nullopt;
}

ThreadRecord describe_endpoint(const Endpoint& endpoint) {
  return {
      .address = endpoint.address(), .settings = endpoint.settings(), .facts = endpoint.facts()};
}

}  // namespace rpc::bench
