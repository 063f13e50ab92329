// A histogram of durations.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "librpc/types.h"

namespace rpc {

/// Counts durations from 0 to about 18 minutes. A bucket's width is at most 1/64 of its value.
/// Values outside the range are clamped to it. Recording never allocates. A histogram is a plain
/// value of about 18 KB, with no lock. After it is moved from, it may only be assigned or
/// destroyed.
class LIBRPC_API Histogram {
 public:
  struct Bucket {
    /// The range of the bucket's values, inclusive.
    Duration lowest;
    Duration highest;
    std::uint64_t count = 0;
  };

  void record(Duration value, std::uint64_t times = 1) {
    const auto ns = static_cast<std::uint64_t>(std::clamp<std::int64_t>(value.count(), 0, kMaxNs));
    const int shift = static_cast<int>(std::bit_width(ns | kSubBuckets)) - 1 - kSubBits;
    counts_[(static_cast<std::size_t>(shift) << kSubBits) + (ns >> shift)] += times;
    count_ += times;
    sum_ns_ += ns * times;
  }

  /// Adds the counts of `other`.
  void merge(const Histogram& other);

  /// Subtracts an earlier snapshot of the same histogram, which leaves the values recorded since.
  void subtract(const Histogram& earlier);

  std::uint64_t count() const { return count_; }
  Duration sum() const { return Duration(sum_ns_); }

  /// Returns the midpoint of the bucket that contains the quantile `fraction` (0 to 1), or 0 if the
  /// histogram is empty.
  Duration quantile(double fraction) const;

  /// Returns the non-empty buckets in order. Recording each `lowest`, `count` times, rebuilds the
  /// counts.
  std::vector<Bucket> buckets() const;

 private:
  static constexpr int kSubBits = 6;
  static constexpr int kValueBits = 40;
  static constexpr std::uint64_t kSubBuckets = 1U << kSubBits;
  static constexpr std::int64_t kMaxNs = (std::int64_t{1} << kValueBits) - 1;

  std::vector<std::uint64_t> counts_ =
      std::vector<std::uint64_t>((kValueBits - kSubBits + 1) * kSubBuckets);
  std::uint64_t count_ = 0;
  std::uint64_t sum_ns_ = 0;
};

}  // namespace rpc
