// Puts the bytes of a stream back in order.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "lib/base/bytes.h"

namespace rpc::detail {

/// Buffers only the bytes that arrive after a gap. Flow control bounds how many those can be.
class StreamReassembly {
 public:
  /// All the bytes before this have been delivered.
  std::uint64_t end() const { return end_; }

  /// Delivers the bytes that are in order. Returns false if there are implausibly many gaps.
  bool add(std::uint64_t offset, Bytes bytes, absl::FunctionRef<void(Bytes)> deliver) {
    if (bytes.empty() || offset + bytes.size() <= end_) return true;
    if (offset < end_) bytes = bytes.subspan(end_ - std::exchange(offset, end_));
    if (offset == end_ && ranges_.empty()) {
      end_ += bytes.size();
      deliver(bytes);
      return true;
    }
    if (offset != end_ && ranges_.size() >= kMaxRanges) return false;
    keep(offset, bytes);
    if (ranges_.begin()->first != end_) return true;
    const std::size_t size = ranges_.begin()->second - std::exchange(end_, ranges_.begin()->second);
    ranges_.erase(ranges_.begin());
    deliver(Bytes(ahead_).first(size));
    ahead_.erase(ahead_.begin(), ahead_.begin() + static_cast<std::ptrdiff_t>(size));
    if (ahead_.empty()) ahead_.shrink_to_fit();
    return true;
  }

 private:
  static constexpr std::size_t kMaxRanges = 4096;

  void keep(std::uint64_t offset, Bytes bytes) {
    std::uint64_t end = offset + bytes.size();
    ahead_.resize(std::max<std::size_t>(ahead_.size(), end - end_));
    copy_bytes(bytes, &ahead_[offset - end_]);
    auto range = ranges_.upper_bound(offset);
    if (range != ranges_.begin() && std::prev(range)->second >= offset) --range;
    for (; range != ranges_.end() && range->first <= end; range = ranges_.erase(range)) {
      offset = std::min(offset, range->first);
      end = std::max(end, range->second);
    }
    ranges_.emplace(offset, end);
  }

  std::uint64_t end_ = 0;
  /// The bytes from `end_` on, of which only `ranges_` have arrived.
  std::vector<std::byte> ahead_;
  /// Maps the start of each received range to its end. Adjacent ranges are merged.
  absl::btree_map<std::uint64_t, std::uint64_t> ranges_;
};

}  // namespace rpc::detail
