#include "lib/base/fork_safe_mutex.h"

#include <pthread.h>

#include <chrono>
#include <thread>
#include <utility>

namespace rpc::detail {

class ForkSafeMutex::Registry {
 public:
  // Never destroyed, so that an endpoint may be a static object.
  static Registry& get() {
    static auto* const kRegistry = new Registry;
    return *kRegistry;
  }

  void add(ForkSafeMutex& mutex) {
    const std::lock_guard lock(mutex_);
    all_.push_back(mutex);
  }

  void remove(ForkSafeMutex& mutex) {
    const std::lock_guard lock(mutex_);
    mutex.unlink();
  }

 private:
  Registry() {
    pthread_atfork([] { get().lock_all(); }, [] { get().unlock_before(nullptr); },
                   [] { get().resume_in_child(); });
  }

  static bool try_for_a_while(std::mutex& mutex) {
    constexpr int kTries = 100;
    for (int tries = 0; tries < kTries; ++tries, std::this_thread::yield()) {
      if (mutex.try_lock()) return true;
    }
    return false;
  }

  // The mutexes have no lock order. To avoid a deadlock, release them all and retry if one is busy.
  void lock_all() {
    while (true) {
      mutex_.lock();
      const ForkSafeMutex* busy = nullptr;
      all_.visit_while([&](ForkSafeMutex& mutex) {
        if (!try_for_a_while(mutex)) busy = &mutex;
        return busy == nullptr;
      });
      if (busy == nullptr) return;
      unlock_before(busy);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  void unlock_before(const ForkSafeMutex* end) {
    all_.visit_while([end](ForkSafeMutex& mutex) {
      if (&mutex != end) mutex.unlock();
      return &mutex != end;
    });
    mutex_.unlock();
  }

  void resume_in_child() {
    all_.for_each([](ForkSafeMutex& mutex) {
      if (mutex.in_child_) mutex.in_child_();
    });
    unlock_before(nullptr);
  }

  std::mutex mutex_;
  List<ForkSafeMutex, ForkSafeMutex> all_;
};

ForkSafeMutex::ForkSafeMutex(absl::AnyInvocable<void()> in_child) : in_child_(std::move(in_child)) {
  Registry::get().add(*this);
}

ForkSafeMutex::~ForkSafeMutex() { Registry::get().remove(*this); }

}  // namespace rpc::detail
