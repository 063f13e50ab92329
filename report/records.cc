#include "report/records.h"

#include <algorithm>
#include <array>

namespace rpc::bench {
namespace {

constexpr std::array kCounts{&Tally::completed, &Tally::payload_bytes,  &Tally::failed,
                             &Tally::corrupted, &Tally::duplicated,     &Tally::offered,
                             &Tally::refused,   &Tally::missed_deadline};

}  // namespace

void Tally::merge(const Tally& other) {
  elapsed = std::max(elapsed, other.elapsed);
  for (const auto count : kCounts) this->*count += other.*count;
  latency.merge(other.latency);
  rtt.merge(other.rtt);
  for (const CounterSpec& spec : counter_specs())
    counters.*spec.field += other.counters.*spec.field;
}

Tally Tally::since(const Tally& earlier) const {
  Tally change = *this;
  change.elapsed -= earlier.elapsed;
  for (const auto count : kCounts) change.*count -= earlier.*count;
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

std::vector<const ThreadRecord*> RunRecord::threads() const {
  std::vector<const ThreadRecord*> all;
  for (const ProcessRecord& process : processes) {
    for (const ThreadRecord& thread : process.threads) all.push_back(&thread);
  }
  return all;
}

std::vector<std::string_view> RunRecord::traffic_names() const {
  std::vector<std::string_view> names;
  for (const ThreadRecord* thread : threads()) {
    const std::string_view name = thread->traffic;
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

Tally total_of(const RunRecord& run, std::optional<std::string_view> traffic) {
  Tally total;
  Duration calling{};
  for (const ThreadRecord* thread : run.threads()) {
    if (traffic && thread->traffic != *traffic) continue;
    total.merge(thread->tally);
    if (!thread->traffic.empty()) calling = std::max(calling, thread->tally.elapsed);
  }
  if (calling > Duration::zero()) total.elapsed = calling;
  return total;
}

}  // namespace rpc::bench
