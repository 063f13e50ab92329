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
    if (rarely(method >= size_)) grow(method);
    ++successes_[method];
  }
  void count_failure(MethodId method, absl::StatusCode code) { count_outcome(rest_[method], code); }
  void record_latency(MethodId method, Duration time) { rest_[method].latency.record(time); }

  /// Calls `visit(MethodId, Outcomes)` for each method that has been called, in no set order.
  template <typename Visit>
  void for_each(Visit visit) {
    for (std::uint32_t method = 0; method < size_; ++method) {
      if (successes_[method] != 0) rest_[method].counts.front() = successes_[method];
    }
    for (const auto& [method, outcomes] : rest_) visit(method, outcomes);
  }

 private:
  [[gnu::noinline]] void grow(MethodId method) { successes_.resize(size_ = method + 1U); }

  std::uint32_t size_ = 0;
  std::vector<std::uint64_t> successes_;
  absl::node_hash_map<MethodId, Outcomes> rest_;
};

}  // namespace rpc::detail
