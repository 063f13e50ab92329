// What an endpoint tells the thread that spreads sessions over its group.
#pragma once

#include <atomic>
#include <cstdint>

namespace rpc::detail {

/// Only its own endpoint writes it, and only when a link comes or goes.
struct Intake {
  /// Totals of the links that it accepted. Half-open ones are left out, since a late copy of an
  /// Open makes one that nobody will use.
  std::atomic<std::uint64_t> opened = 0;
  std::atomic<std::uint64_t> ended = 0;
  std::atomic<bool> is_accepting = true;
};

}  // namespace rpc::detail
