// What a thread in `call_and_wait` shares with the endpoint's, which may be the same.
#pragma once

#include <atomic>
#include <optional>
#include <utility>

#include "lib/endpoint/latch.h"
#include "librpc/response.h"

namespace rpc::detail {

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
