// Protects the state that endpoints share, at almost no cost to them while it does not change.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <mutex>
#include <vector>

namespace rpc::dpdk {

/// A readers-writer lock whose readers neither block nor run an atomic read-modify-write or a
/// fence. The writer issues the memory barrier for both sides with membarrier(2).
class AsymmetricRwLock {
 public:
  /// Registers the process for membarrier. Call it before the first `with_write_lock`.
  static absl::Status enable();

  /// One reader's state, which is registered with the lock so that a writer can wait for it.
  class Reader {
   public:
    explicit Reader(AsymmetricRwLock& rw_lock);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();

   private:
    friend AsymmetricRwLock;

    AsymmetricRwLock& rw_lock_;
    std::atomic<bool> is_reading_ = false;
  };

  /// Tries to take the read lock. It is false if a writer is active, and the caller retries later.
  class ReadGuard {
   public:
    explicit ReadGuard(Reader& reader) : reader_(reader) {
      reader.is_reading_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      owns_lock_ = !reader.rw_lock_.has_writer_.load(std::memory_order_acquire);
    }
    ReadGuard(const ReadGuard&) = delete;
    ReadGuard& operator=(const ReadGuard&) = delete;
    ~ReadGuard() { reader_.is_reading_.store(false, std::memory_order_release); }

    explicit operator bool() const { return owns_lock_; }

   private:
    Reader& reader_;
    bool owns_lock_;
  };

  /// Waits for all readers to leave, and runs `change`. The caller must not hold a `ReadGuard`.
  void with_write_lock(absl::FunctionRef<void()> change);

 private:
  std::atomic<bool> has_writer_ = false;
  std::mutex mutex_;
  std::vector<const Reader*> readers_;
};

}  // namespace rpc::dpdk
