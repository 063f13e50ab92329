// The names of an endpoint's methods, for metrics and error messages.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "lib/base/fork_safe_mutex.h"
#include "lib/base/status.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Only the endpoint's thread modifies the names, so that thread reads them without the lock.
class MethodNames {
 public:
  /// An empty name changes nothing.
  void set(const MethodInfo& method) {
    if (method.name.empty() || find(method.id).name == method.name) return;
    const std::lock_guard lock(mutex_);
    names_[method.id] = method.name;
  }

  /// The name is empty if none was given. It is valid until the next `set`.
  MethodInfo find(MethodId method) const {
    const auto found = names_.find(method);
    return found != names_.end() ? MethodInfo(method, found->second) : MethodInfo(method);
  }

  /// As `describe_method`, for any thread.
  std::string describe(MethodId method) const {
    const std::lock_guard lock(mutex_);
    return describe_method(find(method));
  }

 private:
  mutable ForkSafeMutex mutex_;
  std::map<MethodId, std::string> names_;
};

}  // namespace rpc::detail
