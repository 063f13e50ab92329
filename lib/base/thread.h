// Tracks which thread owns an object, cheaply enough to check on every call.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <utility>

namespace rpc::detail {

class OwnerThread {
 public:
  /// If this thread is the owner, a Hold keeps it so, by making `adopt` on other threads wait. It
  /// guards what an owner may do while another thread is taking over. Holds may nest.
  class Hold {
   public:
    explicit Hold(OwnerThread& owner) {
      while (owner.is_current()) {
        if (owner.holds_.fetch_add(1, std::memory_order_acquire) < kChanging &&
            owner.is_current()) {
          held_ = &owner;
          return;
        }
        owner.holds_.fetch_sub(1, std::memory_order_relaxed);
        std::this_thread::yield();
      }
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { release(); }

    void release() {
      if (held_ == nullptr) return;
      std::exchange(held_, nullptr)->holds_.fetch_sub(1, std::memory_order_release);
    }

    /// Whether this thread is the owner.
    explicit operator bool() const { return held_ != nullptr; }

   private:
    OwnerThread* held_ = nullptr;
  };

  bool is_current() const { return owner_.load(std::memory_order_relaxed) == current(); }
  /// Whether another thread is waiting in `adopt`, so that a long Hold should end.
  bool is_wanted() const { return adopters_.load(std::memory_order_relaxed) != 0; }

  /// Makes this thread the owner. If the owner has Holds, calls `wake` and waits for them to end.
  void adopt(absl::FunctionRef<void()> wake = [] {}) {
    if (is_current()) return;
    ++adopters_;
    const auto try_to_change = [this] {
      std::uint32_t none = 0;
      return holds_.compare_exchange_strong(none, kChanging, std::memory_order_acquire);
    };
    if (!try_to_change()) {
      wake();
      while (!try_to_change()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    owner_.store(current(), std::memory_order_relaxed);
    --adopters_;
    holds_.fetch_sub(kChanging, std::memory_order_release);
  }

  void disown() { owner_.store(nullptr, std::memory_order_relaxed); }

 private:
  static constexpr std::uint32_t kChanging = 1U << 31;

  // This is one load, whereas std::this_thread::get_id() is a call into libc.
  static const void* current() { return __builtin_thread_pointer(); }

  std::atomic<const void*> owner_ = current();
  /// Not a mutex, because after a `fork` in a callback the child could neither lock nor unlock one.
  std::atomic<std::uint32_t> holds_ = 0;
  std::atomic<std::uint32_t> adopters_ = 0;
};

}  // namespace rpc::detail
