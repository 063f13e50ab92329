// Counts and limits an endpoint's outgoing calls, and picks those whose latency is sampled.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>

#include "lib/base/assert.h"

namespace rpc::detail {

/// Precomputes how many calls can start before the limit or the next sample is reached, so that
/// starting one of them costs only a decrement.
class CallCounter {
 public:
  explicit CallCounter(std::uint64_t limit) : limit_(limit) {}

  std::uint64_t started() const { return next_check_ - until_check_; }
  std::uint64_t ended() const { return ended_; }
  std::uint64_t pending() const { return started() - ended_; }
  std::uint64_t limit() const { return limit_; }
  bool is_full() const { return pending() == limit_; }

  bool is_check_due() const { return until_check_ == 0; }

  /// Lets the next call start, and returns whether to sample it. The counter must not be full.
  bool check() {
    const std::uint64_t next_call = started();
    const bool is_sampled = next_call == next_sample_;
    // One call in 64 on average. Random gaps avoid always sampling the same position in a batch.
    if (is_sampled) next_sample_ += 1 + random_() % 127;
    until_check_ = std::min(next_sample_ - next_call, limit_ - pending());
    next_check_ = next_call + until_check_;
    return is_sampled;
  }

  void count_start() {
    RPC_ASSERT(!is_check_due());
    --until_check_;
  }
  void count_end() { ++ended_; }

 private:
  std::uint64_t until_check_ = 0;
  std::uint64_t ended_ = 0;
  std::uint64_t next_check_ = 0;
  std::uint64_t next_sample_ = 0;
  std::uint64_t limit_;
  std::minstd_rand random_;
};

}  // namespace rpc::detail
