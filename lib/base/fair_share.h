// Divides a limited resource, such as memory or sessions, fairly among peers.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>

#include "lib/base/assert.h"

namespace rpc::detail {

/// Identifies a remote endpoint, however many sessions it has.
enum class PeerId : std::uint64_t {};

/// A peer may hold up to four times what is left free. This is the dynamic threshold with which
/// switches share their buffers. A lone peer gets four fifths, peers that keep asking converge on
/// equal shares, and what stays free serves a newcomer or a small need at once.
constexpr bool is_within_share(std::size_t held, std::size_t free) {
  return held <= 4 * (free + 1);
}

/// A count for each peer. The most recently used is cached outside the map, so that a lone peer
/// costs no lookup.
class PeerCounts {
 public:
  std::size_t of(PeerId peer) const {
    if (peer == recent_peer_) return recent_;
    const auto entry = others_.find(peer);
    return entry != others_.end() ? entry->second : 0;
  }

  /// How many peers have a nonzero count.
  std::size_t peers() const { return others_.size() + (recent_ != 0 ? 1 : 0); }

  void add(PeerId peer, std::size_t amount) {
    if (peer != recent_peer_) switch_to(peer);
    recent_ += amount;
  }

  void subtract(PeerId peer, std::size_t amount) {
    if (peer != recent_peer_) switch_to(peer);
    RPC_ASSERT(amount <= recent_);
    recent_ -= amount;
  }

 private:
  [[gnu::noinline]] void switch_to(PeerId peer) {
    if (recent_ != 0) others_.emplace(recent_peer_, recent_);
    const auto entry = others_.extract(peer);
    recent_ = entry.empty() ? 0 : entry.mapped();
    recent_peer_ = peer;
  }

  PeerId recent_peer_{};
  std::size_t recent_ = 0;
  absl::flat_hash_map<PeerId, std::size_t> others_;
};

/// A bound that applies `is_within_share` to each peer.
class FairQuota {
 public:
  explicit FairQuota(std::size_t limit) : limit_(limit) {}

  std::size_t limit() const { return limit_; }
  std::size_t used() const { return used_; }
  std::size_t held_by(PeerId peer) const { return held_.of(peer); }

  /// Whether every peer has room for `amount`.
  bool has_room_for_all(std::size_t amount = 1) const { return allows(used_, amount); }

  bool has_room(PeerId peer, std::size_t amount = 1) const {
    return has_room_for_all(amount) || allows(held_by(peer), amount);
  }

  void acquire(PeerId peer, std::size_t amount = 1) {
    if (amount == 0) return;
    used_ += amount;
    held_.add(peer, amount);
  }

  void release(PeerId peer, std::size_t amount = 1) {
    if (amount == 0) return;
    used_ -= amount;
    held_.subtract(peer, amount);
  }

 private:
  // A peer that holds nothing may take all that is free, or a large request could never succeed.
  bool allows(std::size_t held, std::size_t amount) const {
    if (used_ + amount > limit_) return false;
    return held == 0 || is_within_share(held + amount, limit_ - used_ - amount);
  }

  std::size_t limit_;
  std::size_t used_ = 0;
  PeerCounts held_;
};

}  // namespace rpc::detail
