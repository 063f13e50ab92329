// Locks that are safe to take in the child of a `fork`.
#pragma once

#include <absl/functional/any_invocable.h>

#include <mutex>
#include <utility>
#include <variant>

#include "lib/base/list.h"
#include "lib/base/spin_lock.h"

namespace rpc::detail {

/// For as long as this lives, `fork` takes the lock first, and releases it in both processes.
class ForkRegistration : public ListNode<ForkRegistration> {
 public:
  using Lock = std::variant<std::mutex*, SpinLock*>;

  ForkRegistration(Lock lock, absl::AnyInvocable<void()> in_child);
  ~ForkRegistration();

 private:
  class Registry;

  Lock lock_;
  absl::AnyInvocable<void()> in_child_;
};

/// `fork` waits until no thread holds any of these, so the child finds each unlocked and its data
/// consistent. Hold one only briefly, and never while the application's code runs.
template <typename Lock>
class ForkSafe : public Lock {
 public:
  /// `in_child` runs in each child, before `fork` returns there. It must be async-signal-safe.
  explicit ForkSafe(absl::AnyInvocable<void()> in_child = nullptr)
      : registration_(this, std::move(in_child)) {}

 private:
  ForkRegistration registration_;
};

using ForkSafeMutex = ForkSafe<std::mutex>;

}  // namespace rpc::detail
