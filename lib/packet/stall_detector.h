// Detects a link whose probes get through but whose data is always lost.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>

#include "librpc/types.h"

namespace rpc::detail {

/// Tracks, by id, the links that have lost data and had none acknowledged since.
class StallDetector {
 public:
  bool contains(std::uint32_t link) const { return !stalls_.empty() && stalls_.contains(link); }

  void on_loss(std::uint32_t link, Time now) {
    Stall& stall = stalls_[link];
    if (++stall.losses == kLossThreshold) stall.since = now;
  }

  void end(std::uint32_t link) { stalls_.erase(link); }

  /// When the link's losses became too many to be random, or `kNever`.
  Time since(std::uint32_t link) const { return contains(link) ? stalls_.at(link).since : kNever; }

 private:
  static constexpr std::uint32_t kLossThreshold = 32;

  struct Stall {
    std::uint32_t losses = 0;
    Time since = kNever;
  };

  absl::flat_hash_map<std::uint32_t, Stall> stalls_;
};

}  // namespace rpc::detail
