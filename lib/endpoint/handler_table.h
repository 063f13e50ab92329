// The handlers of a server, by method.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lib/base/branch.h"
#include "librpc/request.h"

namespace rpc::detail {

/// A plain value that refers to no endpoint. Copies share the handlers, so several threads can each
/// read their own copy with no lock.
class HandlerTable {
 public:
  struct Entry {
    /// At most one is set.
    std::shared_ptr<Handler> on_loop;
    std::shared_ptr<Handler> on_workers;
  };

  /// Returns the entry that it replaces.
  Entry set(MethodId method, Entry entry) {
    size_ = std::max(size_, method + 1U);
    entries_.resize(size_);
    return std::exchange(entries_[method], std::move(entry));
  }

  Handler* on_loop(MethodId method) const {
    return usually(method < size_) ? entries_[method].on_loop.get() : nullptr;
  }

  std::shared_ptr<Handler> on_workers(MethodId method) const {
    return method < size_ ? entries_[method].on_workers : nullptr;
  }

 private:
  std::uint32_t size_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace rpc::detail
