// The state that a thread in `call_and_wait` shares with the endpoint's thread. The two may be the
// same thread.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <string_view>
#include <utility>

#include "lib/call/frames.h"
#include "lib/endpoint/latch.h"
#include "librpc/response.h"

namespace rpc::detail {

/// Returns how long a thread waits for the endpoint's thread to complete a call. A running loop
/// knows whether the request was sent, so it gets a grace period in which to report the timeout
/// itself.
inline Duration longest_sleep(Duration time_left) {
  constexpr Duration kGrace = std::chrono::milliseconds(20);
  const bool has_limit = time_left < wire::RequestHeader::kNoTimeout;
  return has_limit ? std::max(time_left, Duration::zero()) + kGrace : Duration::max();
}

inline constexpr std::string_view kNotPolling =
    "the call's timeout has passed, and the endpoint's thread is not polling";

class CallWait {
 public:
  explicit CallWait(const Clock& clock) : ended_(clock) {}

  /// Returns true only the first time. The loop claims the call to start it, and the waiting thread
  /// claims it to withdraw it.
  bool claim() { return !is_claimed_.exchange(true); }

  void deliver(Response response) {
    response_.emplace(std::move(response));
    ended_.open();
  }

  bool has_response() const { return ended_.is_open(); }

  /// Waits up to `limit` for the response. Returns nothing if the wait ends without one.
  std::optional<Response> take(Duration limit) {
    if (!ended_.wait(limit)) return std::nullopt;
    return std::move(response_);
  }

 private:
  std::atomic<bool> is_claimed_ = false;
  Latch ended_;
  std::optional<Response> response_;
};

}  // namespace rpc::detail
