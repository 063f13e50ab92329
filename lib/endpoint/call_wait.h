// What a thread in `call_and_wait` shares with the endpoint's, which may be the same.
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

/// How long a thread waits for the endpoint's to end a call. A loop that is running knows better
/// whether the call was sent, so it is given time to say.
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

  /// Only the first to ask gets true: the loop to start the call, or the waiter to withdraw it.
  bool claim() { return !is_claimed_.exchange(true); }

  void deliver(Response response) {
    response_.emplace(std::move(response));
    ended_.open();
  }

  bool has_response() const { return ended_.is_open(); }

  /// Nothing if `Latch::wait` fails.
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
