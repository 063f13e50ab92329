// Detects a link whose probes get through but whose data is always lost.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdint>

#include "librpc/types.h"

namespace rpc::detail {

/// Tracks, by id, the links that have lost data and had none acknowledged since.
class StallDetector {
 public:
  bool contains(std::uint32_t link) const { return !stalls_.empty() && stalls_.contains(link); }

  /// One burst may be declared lost in several steps, so a loss counts only if its packet was sent
  /// after the last that did.
  void on_loss(std::uint32_t link, Time sent_at, Time now) {
    Stall& stall = stalls_[link];
    if (sent_at < stall.counted_at) return;
    stall.counted_at = now;
    if (++stall.losses == kLossThreshold) stall.since = now;
  }

  void end(std::uint32_t link) { stalls_.erase(link); }

  /// When the link's losses became too many to be random, or `kNever`.
  Time since(std::uint32_t link) const { return contains(link) ? stalls_.at(link).since : kNever; }

  /// Whether the link has lost so much in a row that it should send only one packet at a time. This
  /// is persistent congestion, as in RFC 9002, section 7.6.
  bool is_persistent(std::uint32_t link) const { return losses_of(link) >= kPersistentLosses; }

  /// Doubles a probe timeout with each further loss, up to `longest`. A probe that is answered ends
  /// the usual back-off, so a policer would otherwise spend all its tokens on probes.
  Duration back_off(std::uint32_t link, Duration timeout, Duration longest) const {
    for (std::uint32_t loss = losses_of(link); loss >= kPersistentLosses && timeout < longest;
         --loss)
      timeout = std::min(2 * timeout, longest);
    return timeout;
  }

 private:
  static constexpr std::uint32_t kPersistentLosses = 4;
  static constexpr std::uint32_t kLossThreshold = 32;

  struct Stall {
    std::uint32_t losses = 0;
    Time counted_at;
    Time since = kNever;
  };

  std::uint32_t losses_of(std::uint32_t link) const {
    return contains(link) ? stalls_.at(link).losses : 0;
  }

  absl::flat_hash_map<std::uint32_t, Stall> stalls_;
};

}  // namespace rpc::detail
