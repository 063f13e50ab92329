// What a thread in `call_and_wait` shares with the endpoint's, which may be the same.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "lib/time/arithmetic.h"
#include "lib/time/clock.h"
#include "librpc/response.h"

namespace rpc::detail {

class CallWait {
 public:
  explicit CallWait(const Clock& clock) : simulated_(clock.simulated()) {}

  /// Only the first to ask gets true: the loop to start the call, or the waiter to withdraw it.
  bool claim() { return !is_claimed_.exchange(true); }

  void deliver(Response response) {
    std::unique_lock lock(mutex_);
    response_.emplace(std::move(response));
    if (sleeper_ != nullptr) sleeper_->wake(simulated_->now());
    lock.unlock();
    has_ended_.notify_one();
  }

  /// For the endpoint's thread.
  bool has_response() const { return response_.has_value(); }

  /// Nothing if `limit` passes first. `Duration::max()` stands for none. A simulated worker also
  /// gets nothing if its host ends.
  std::optional<Response> take(Duration limit) {
    if (VirtualThread* const worker =
            simulated_ != nullptr ? simulated_->current_thread() : nullptr) {
      sleeper_ = worker;
      if (!has_response()) worker->sleep_until(after(simulated_->now(), limit));
      sleeper_ = nullptr;
      return std::move(response_);
    }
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
  VirtualClock* const simulated_;
  /// It needs no lock, since only one thread of a simulation runs at a time.
  VirtualThread* sleeper_ = nullptr;
  std::atomic<bool> is_claimed_ = false;
  std::mutex mutex_;
  std::condition_variable has_ended_;
  std::optional<Response> response_;
};

}  // namespace rpc::detail
