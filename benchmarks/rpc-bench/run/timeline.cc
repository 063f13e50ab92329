#include "benchmarks/rpc-bench/run/timeline.h"

#include <algorithm>
#include <utility>

namespace rpc::bench {

std::optional<Sample> Timeline::add(const Sample& sample) {
  Partial& partial = partial_[sample.index];
  partial.merged.index = sample.index;
  partial.merged.tally.merge(sample.tally);
  partial.merged.rss_bytes += sample.rss_bytes;
  partial.total_elapsed += sample.tally.elapsed;
  if (++partial.sources < sources_) return std::nullopt;
  // Each thread is late at times and then catches up, so their longest intervals add up to too
  // much.
  partial.merged.tally.elapsed = partial.total_elapsed / static_cast<std::int64_t>(sources_);

  Sample merged = std::move(partial_.extract(sample.index).mapped().merged);
  const Tally& tally = merged.tally;
  SamplePoint point{.time = (points_.empty() ? Duration() : points_.back().time) + tally.elapsed,
                    .elapsed = tally.elapsed,
                    .rpcs_per_second = tally.per_second(tally.completed),
                    .goodput_gbps = tally.gbps(tally.payload_bytes),
                    .sent_gbps = tally.gbps(tally.counters.bytes_sent),
                    .retransmissions = tally.counters.retransmissions,
                    .rss_bytes = merged.rss_bytes};
  if (tally.latency.count() > 0) {
    point.latency_p50 = tally.latency.quantile(0.5);
    point.latency_p99 = tally.latency.quantile(0.99);
  }
  if (tally.counters.requests_handled > 0 && tally.counters.calls_started + tally.completed == 0) {
    point.served_per_second = tally.per_second(tally.counters.requests_handled);
  }
  points_.push_back(point);
  return merged;
}

}  // namespace rpc::bench
