// Counts how the requests to one method end.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>

#include "lib/stats/method_tally.h"
#include "librpc/stats.h"

namespace rpc::detail {

/// Most requests are answered inline by a handler that succeeds. Those are counted in advance, in
/// batches, and the count is corrected for each request that ends in another way.
class RequestTally {
 public:
  /// A negative `count` withdraws answers that were counted in advance.
  void expect_inline_answers(std::int64_t count) { inline_answers_ += count; }

  void count_inline_failure(absl::StatusCode code) {
    ++inline_failures_;
    count(code);
  }

  /// Records `time` as the latency of every inline answer since the previous call. No answer that
  /// was counted in advance may still be outstanding.
  void time_inline_answers(Duration time) {
    if (inline_answers_ == timed_answers_) return;
    outcomes().latency.record(time, inline_answers_ - timed_answers_);
    timed_answers_ = inline_answers_;
  }

  /// Counts a request that was refused or deferred.
  void count(absl::StatusCode code) { count_outcome(outcomes(), code); }
  void count(absl::StatusCode code, Duration time) {
    count(code);
    outcomes().latency.record(time);
  }

  /// `unanswered` is how many of the expected inline answers have not been given yet.
  Outcomes snapshot(std::int64_t unanswered) const {
    Outcomes result = outcomes_ != nullptr ? *outcomes_ : Outcomes();
    result.counts.front() += inline_answers_ - inline_failures_ - unanswered;
    return result;
  }

 private:
  Outcomes& outcomes() {
    if (outcomes_ == nullptr) outcomes_ = std::make_unique<Outcomes>();
    return *outcomes_;
  }

  std::int64_t inline_answers_ = 0;
  std::int64_t inline_failures_ = 0;
  std::int64_t timed_answers_ = 0;
  /// Allocated on first use, since its histogram is large.
  std::unique_ptr<Outcomes> outcomes_;
};

}  // namespace rpc::detail
