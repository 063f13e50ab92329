// A lock for short sections that one thread enters far more often than any other.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "lib/base/branch.h"

namespace rpc::detail {

/// Unlocking is a plain store, so a section costs one atomic instruction where `std::mutex` costs
/// two. The price is that nobody wakes a waiter, which has to poll.
class SpinLock {
 public:
  void lock() {
    if (rarely(is_locked_.exchange(true, std::memory_order_acquire))) wait_and_lock();
  }

  bool try_lock() {
    return !is_locked_.load(std::memory_order_relaxed) &&
           !is_locked_.exchange(true, std::memory_order_acquire);
  }

  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  // After a few microseconds the holder has probably been preempted. A sleep lets it run even if
  // its priority is lower, which a yield would not.
  [[gnu::noinline]] void wait_and_lock() {
    constexpr int kSpins = 16384;
    while (true) {
      for (int spins = 0; spins < kSpins; ++spins) {
        if (try_lock()) return;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  std::atomic<bool> is_locked_ = false;
};

}  // namespace rpc::detail
