// What a thread in `call_and_wait` shares with the endpoint's, which may be the same.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "lib/time/clock.h"
#include "librpc/response.h"

namespace rpc::detail {

class CallWait {
 public:
  explicit CallWait(const Clock& /*clock*/) {}

  /// Only the first to ask gets true: the loop to start the call, or the waiter to withdraw it.
  bool claim() { return !is_claimed_.exchange(true); }

  void deliver(Response response) {
    std::unique_lock lock(mutex_);
    response_.emplace(std::move(response));
    lock.unlock();
    has_ended_.notify_one();
  }

  /// For the endpoint's thread.
  bool has_response() const { return response_.has_value(); }

  /// Nothing if `limit` passes first. `Duration::max()` stands for none.
  std::optional<Response> take(Duration limit) {
    std::unique_lock lock(mutex_);
    const auto has_ended = [this] { return has_response(); };
    if (limit != Duration::max()) {
      has_ended_.wait_for(lock, limit, has_ended);
    } else {
      has_ended_.wait(lock, has_ended);
    }
    return std::move(response_);
  }

 private:
  std::atomic<bool> is_claimed_ = false;
  std::mutex mutex_;
  std::condition_variable has_ended_;
  std::optional<Response> response_;
};

}  // namespace rpc::detail
