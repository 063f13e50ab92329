// Counts how calls end, for each method.
#pragma once

#include <absl/container/node_hash_map.h>
#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lib/base/branch.h"
#include "librpc/stats.h"

namespace rpc::detail {

inline void count_outcome(Outcomes& outcomes, absl::StatusCode code) {
  const auto index = static_cast<std::size_t>(code);
  const bool is_known = index < outcomes.counts.size();
  ++outcomes.counts[is_known ? index : static_cast<std::size_t>(absl::StatusCode::kUnknown)];
}

/// Counts an endpoint's outgoing calls. Successes are in a flat array, which is cheapest to update.
class MethodTally {
 public:
  void count_success(MethodId method) {
    if (rarely(method != streak_method_)) start_streak(method);
    ++streak_;
  }
  std::uint64_t successes() const { return earlier_successes_ + streak_; }
  void count_failure(MethodId method, absl::StatusCode code) { count_outcome(rest_[method], code); }
  void record_latency(MethodId method, Duration time) { rest_[method].latency.record(time); }

  /// Calls `visit(MethodId, Outcomes)` for each method that has been called, in no set order.
  template <typename Visit>
  void for_each(Visit visit) {
    start_streak(streak_method_);
    for (std::uint32_t method = 0; method < size_; ++method) {
      if (successes_[method] != 0) rest_[method].counts.front() = successes_[method];
    }
    for (const auto& [method, outcomes] : rest_) visit(method, outcomes);
  }

 private:
  void start_streak(MethodId method) {
    if (rarely(streak_method_ >= size_)) grow(streak_method_);
    earlier_successes_ += streak_;
    successes_[streak_method_] += std::exchange(streak_, 0);
    streak_method_ = method;
  }

  [[gnu::noinline]] void grow(MethodId method) { successes_.resize(size_ = method + 1U); }

  std::uint32_t size_ = 0;
  std::vector<std::uint64_t> successes_;
  absl::node_hash_map<MethodId, Outcomes> rest_;
  /// The sum of `successes_`.
  std::uint64_t earlier_successes_ = 0;
  /// The latest successes, all of one method, which are not yet in `successes_`. One addition thus
  /// counts a success both for its method and in the total.
  MethodId streak_method_ = 0;
  std::uint64_t streak_ = 0;
};

}  // namespace rpc::detail
