#include "lib/base/fork_safe_mutex.h"

#include <pthread.h>

#include <chrono>
#include <thread>
#include <utility>

namespace rpc::detail {

class ForkRegistration::Registry {
 public:
  // Never destroyed, so that an endpoint may be a static object.
  static Registry& get() {
    static auto* const kRegistry = new Registry;
    return *kRegistry;
  }

  void add(ForkRegistration& entry) {
    const std::lock_guard lock(mutex_);
    all_.push_back(entry);
  }

  void remove(ForkRegistration& entry) {
    const std::lock_guard lock(mutex_);
    entry.unlink();
  }

 private:
  Registry() {
    pthread_atfork([] { get().lock_all(); }, [] { get().unlock_before(nullptr); },
                   [] { get().resume_in_child(); });
  }

  static bool try_for_a_while(Lock lock) {
    constexpr int kTries = 100;
    for (int tries = 0; tries < kTries; ++tries, std::this_thread::yield()) {
      if (std::visit([](auto* held) { return held->try_lock(); }, lock)) return true;
    }
    return false;
  }

  // The locks have no order. To avoid a deadlock, release them all and retry if one is busy.
  void lock_all() {
    while (true) {
      mutex_.lock();
      const ForkRegistration* busy = nullptr;
      all_.visit_while([&](ForkRegistration& entry) {
        if (!try_for_a_while(entry.lock_)) busy = &entry;
        return busy == nullptr;
      });
      if (busy == nullptr) return;
      unlock_before(busy);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  void unlock_before(const ForkRegistration* end) {
    all_.visit_while([end](ForkRegistration& entry) {
      if (&entry != end) std::visit([](auto* held) { held->unlock(); }, entry.lock_);
      return &entry != end;
    });
    mutex_.unlock();
  }

  void resume_in_child() {
    all_.for_each([](ForkRegistration& entry) {
      if (entry.in_child_) entry.in_child_();
    });
    unlock_before(nullptr);
  }

  std::mutex mutex_;
  List<ForkRegistration, ForkRegistration> all_;
};

ForkRegistration::ForkRegistration(Lock lock, absl::AnyInvocable<void()> in_child)
    : lock_(lock), in_child_(std::move(in_child)) {
  Registry::get().add(*this);
}

ForkRegistration::~ForkRegistration() { Registry::get().remove(*this); }

}  // namespace rpc::detail
