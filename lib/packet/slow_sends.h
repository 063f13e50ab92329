// The recent batches that took long to leave this host.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>

#include "lib/base/ring.h"
#include "librpc/types.h"

namespace rpc::detail {

/// A system call, preemption or a full device queue delays packets after their send time was
/// recorded. This log keeps that delay from being counted as network delay.
class SlowSends {
 public:
  [[gnu::noinline]] void add(Time built_at, Time left_at) {
    // An RTT that spans this many slow batches is far longer than the delay of any one of them.
    constexpr std::uint32_t kRemembered = 1024;
    if (batches_.size() == kRemembered) batches_.pop_front();
    batches_.push_back({built_at, left_at});
  }

  /// The latest time at which a packet built at `built_at` can have left this host.
  Time left_at(Time built_at) const {
    const auto newest = [this](std::uint32_t age) {
      return batches_[batches_.end_position() - 1 - age];
    };
    const auto ages = std::views::iota(0U, batches_.size());
    const auto age = std::ranges::partition_point(
        ages, [&](std::uint32_t candidate) { return newest(candidate).built_at > built_at; });
    return age == ages.end() ? built_at : std::max(built_at, newest(*age).left_at);
  }

 private:
  struct Batch {
    Time built_at;
    Time left_at;
  };

  Ring<Batch> batches_;
};

}  // namespace rpc::detail
