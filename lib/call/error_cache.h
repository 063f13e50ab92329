// Caches the error statuses of recent failures, which are costly to build.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <string>
#include <vector>

#include "librpc/types.h"

namespace rpc::detail {

class ErrorCache {
 public:
  /// Returns the cached status, or else caches `make()`. `reason` is compared by address.
  template <typename Make>
  absl::Status find(const absl::Status& reason, const std::string& peer, MethodId method,
                    Make make) {
    for (const Entry& entry : entries_) {
      if (entry.reason == &reason && entry.method == method && entry.peer == peer)
        return entry.status;
    }
    if (entries_.size() == kMaxEntries) entries_.pop_back();
    return entries_.emplace_back(Entry{&reason, peer, method, make()}).status;
  }

 private:
  /// A linear search of this many entries costs much less than building a status.
  static constexpr std::size_t kMaxEntries = 16;

  struct Entry {
    const absl::Status* reason;
    /// Two sessions may know one peer by different names.
    std::string peer;
    MethodId method;
    absl::Status status;
  };

  std::vector<Entry> entries_;
};

}  // namespace rpc::detail
