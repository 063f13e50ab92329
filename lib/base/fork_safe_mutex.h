// A mutex that is safe to lock in the child of a `fork`.
#pragma once

#include <absl/functional/any_invocable.h>

#include <mutex>

#include "lib/base/list.h"

namespace rpc::detail {

/// `fork` waits until no thread holds any of these, so the child finds each unlocked and its data
/// consistent. Hold one only briefly, and never while the application's code runs.
class ForkSafeMutex : public std::mutex, public ListNode<ForkSafeMutex> {
 public:
  /// `in_child` runs in each child, before `fork` returns there. It must be async-signal-safe.
  explicit ForkSafeMutex(absl::AnyInvocable<void()> in_child = nullptr);
  ~ForkSafeMutex();

 private:
  class Registry;

  absl::AnyInvocable<void()> in_child_;
};

}  // namespace rpc::detail
