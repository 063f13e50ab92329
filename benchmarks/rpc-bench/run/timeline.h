// The time series of a run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "report/records.h"

namespace rpc::bench {

/// One interval, as one source or several saw it.
struct Sample {
  std::uint64_t index = 0;
  Tally tally = {};
  std::uint64_t rss_bytes = 0;
};

/// Merges the samples of a fixed number of sources, each of which delivers its own in order.
class Timeline {
 public:
  explicit Timeline(std::size_t sources) : sources_(sources) {}

  /// Once every source has delivered this interval, returns their merger and appends a point.
  std::optional<Sample> add(const Sample& sample);

  const std::vector<SamplePoint>& points() const { return points_; }

 private:
  struct Partial {
    Sample merged;
    std::size_t sources = 0;
    Duration total_elapsed{};
  };

  std::size_t sources_;
  std::map<std::uint64_t, Partial> partial_;
  std::vector<SamplePoint> points_;
};

}  // namespace rpc::bench
