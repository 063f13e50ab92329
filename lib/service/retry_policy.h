// Which failed calls a channel may retry, and the token bucket that limits retries.
#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "librpc/channel.h"

namespace rpc::detail {

enum class Retry : std::uint8_t {
  kNever,
  /// The server was lost or is shutting down. Moving its calls adds no load, so the retry takes no
  /// token.
  kFailOver,
  /// The server cannot take the call for now.
  kAfterBackOff,
  /// This server would return the same error again, but another may not.
  kOtherServer,
};

inline Retry classify_failure(const absl::Status& status, Execution execution, bool is_idempotent) {
  const bool has_run = execution != Execution::kNotExecuted;
  switch (cause_of(status)) {
    case Cause::kCancelled:
    case Cause::kDeadlineExceeded:
      return Retry::kNever;
    case Cause::kShuttingDown:
    case Cause::kSessionClosed:
    case Cause::kPeerSilent:
    case Cause::kPeerRestarted:
    case Cause::kTransportStalled:
    case Cause::kTransportFailed:
      return !has_run || is_idempotent ? Retry::kFailOver : Retry::kNever;
    default:
      break;
  }
  if (has_run) {
    return is_idempotent && execution == Execution::kUnknown ? Retry::kAfterBackOff : Retry::kNever;
  }
  const bool is_transient =
      absl::IsUnavailable(status) || absl::IsResourceExhausted(status) || absl::IsAborted(status);
  return is_transient ? Retry::kAfterBackOff : Retry::kOtherServer;
}

class RetryTokens {
 public:
  RetryTokens(const RetryBudget& budget, Time now)
      : budget_(budget), tokens_(budget.max_tokens), filled_at_(now) {}

  void count_calls(std::uint32_t calls) { add(calls * budget_.tokens_per_call); }

  bool take(Time now) {
    add(std::chrono::duration<double>(now - filled_at_).count() * budget_.tokens_per_second);
    filled_at_ = now;
    if (tokens_ < 1) return false;
    --tokens_;
    return true;
  }

 private:
  void add(double tokens) { tokens_ = std::min(tokens_ + tokens, budget_.max_tokens); }

  RetryBudget budget_;
  double tokens_;
  Time filled_at_;
};

}  // namespace rpc::detail
