// Counters and histograms in Prometheus's text format, version 0.0.4.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <span>
#include <string>

#include "librpc/stats.h"
#include "librpc/types.h"

namespace rpc {

/// Formats `stats` for Prometheus. Every name begins with `librpc_`, totals end in `_total`, and
/// times are in seconds. Histogram buckets end at 1, 2 and 5 times each power of ten from 100 ns to
/// 50 s, to within 1/64 of the value. Any thread.
LIBRPC_API std::string to_prometheus(const EndpointStats& stats);

/// One endpoint's snapshot, and the labels that distinguish it from other endpoints.
struct LabeledStats {
  std::map<std::string, std::string> labels;
  EndpointStats stats;
};

/// Formats several endpoints as one page. Fails if a label's name is invalid in Prometheus or
/// begins with `librpc_`, if a label's value is not UTF-8, or if two endpoints have the same
/// labels.
LIBRPC_API absl::StatusOr<std::string> to_prometheus(std::span<const LabeledStats> endpoints);

}  // namespace rpc
