// The load figures that an endpoint publishes to the leader of its group.
#pragma once

#include <atomic>
#include <cstdint>

namespace rpc::detail {

/// Only the owning endpoint writes these, and never per packet.
struct AcceptStats {
  /// Running totals of accepted links. Half-open links are excluded, since a delayed duplicate of
  /// an Open creates one that is never used.
  std::atomic<std::uint64_t> opened = 0;
  std::atomic<std::uint64_t> ended = 0;
  std::atomic<bool> is_accepting = true;
};

}  // namespace rpc::detail
