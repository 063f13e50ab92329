// Lets a thread sleep until the endpoint's thread signals it. The two may be the same thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "lib/time/arithmetic.h"
#include "lib/time/clock.h"

namespace rpc::detail {

class Latch {
 public:
  explicit Latch(const Clock& clock) : simulated_(clock.simulated()) {}

  void open() {
    std::unique_lock lock(mutex_);
    is_open_ = true;
    if (sleeper_ != nullptr) sleeper_->wake(simulated_->now());
    lock.unlock();
    has_opened_.notify_one();
  }

  bool is_open() const { return is_open_; }

  /// Waits until the latch is open. Returns false if `limit` passes first, or if the caller is a
  /// simulated worker whose host is stopped. `Duration::max()` means no limit.
  bool wait(Duration limit) {
    if (VirtualThread* const worker =
            simulated_ != nullptr ? simulated_->current_thread() : nullptr) {
      sleeper_ = worker;
      if (!is_open()) worker->sleep_until(after(simulated_->now(), limit));
      sleeper_ = nullptr;
      return is_open();
    }
    std::unique_lock lock(mutex_);
    const auto has_opened = [this] { return is_open(); };
    if (limit != Duration::max()) return has_opened_.wait_for(lock, limit, has_opened);
    has_opened_.wait(lock, has_opened);
    return true;
  }

 private:
  VirtualClock* const simulated_;
  /// It needs no lock, since only one thread of a simulation runs at a time.
  VirtualThread* sleeper_ = nullptr;
  std::atomic<bool> is_open_ = false;
  std::mutex mutex_;
  std::condition_variable has_opened_;
};

}  // namespace rpc::detail
