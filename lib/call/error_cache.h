// The statuses with which a session's calls have lately failed.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <vector>

#include "librpc/types.h"

namespace rpc::detail {

class ErrorCache {
 public:
  /// `reason` is known by its address. `make()` gives the status if none is kept.
  template <typename Make>
  absl::Status find(const absl::Status& reason, MethodId method, Make make) {
    for (const Entry& entry : entries_) {
      if (entry.reason == &reason && entry.method == method) return entry.status;
    }
    if (entries_.size() == kMaxEntries) entries_.pop_back();
    return entries_.emplace_back(Entry{&reason, method, make()}).status;
  }

 private:
  /// Searching this many costs a small part of making one.
  static constexpr std::size_t kMaxEntries = 16;

  struct Entry {
    const absl::Status* reason;
    MethodId method;
    absl::Status status;
  };

  std::vector<Entry> entries_;
};

}  // namespace rpc::detail
