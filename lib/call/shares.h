// Limits the memory that each peer can occupy through its calls.
#pragma once

#include <cstddef>
#include <string_view>

#include "lib/base/fair_share.h"
#include "lib/base/log.h"
#include "lib/memory/buffer_pool.h"
#include "lib/packet/link.h"

namespace rpc::detail {

/// Counts, for each peer, incoming long requests, unanswered requests and outgoing long responses.
/// The application uses the pool too, so a share is also checked against the pool's free memory.
class MemoryShares {
 public:
  /// A request up to this size is exempt. `max_pending_requests` bounds such requests well enough,
  /// and one of them may be the call that frees the others' memory.
  static constexpr std::size_t kTinyBytes = 1024;

  explicit MemoryShares(BufferPool& pool)
      : pool_(pool), account_(*pool.account()), bytes_(account_.free_bytes(Purpose::kRequest)) {}

  /// Whether no peer is near its share.
  bool has_room_for_all() const {
    return bytes_.used() <= bytes_.limit() / 2 &&
           bytes_.used() <= account_.free_bytes(Purpose::kRequest);
  }

  /// A peer that holds nothing may take whatever the pool has.
  bool has_room(PeerId peer, std::size_t size) const {
    const std::size_t held = bytes_.held_by(peer);
    if (held == 0) return true;
    if (!bytes_.has_room(peer, size)) return false;
    if (fits_pool(held, size)) return true;
    pool_.collect();
    return fits_pool(held, size);
  }

  void acquire(PeerId peer, std::size_t size) { bytes_.acquire(peer, size); }
  void release(PeerId peer, std::size_t size) { bytes_.release(peer, size); }

 private:
  bool fits_pool(std::size_t held, std::size_t size) const {
    const std::size_t free = account_.free_bytes(Purpose::kRequest);
    return size <= free && is_within_share(held + size, free - size);
  }

  BufferPool& pool_;
  const MemoryAccount& account_;
  FairQuota bytes_;
};

/// Counts the requests that are made to wait at their callers, and logs them at a limited rate.
class HoldBackLog {
 public:
  /// `setting` names the limit at which the link's peer has used up its share.
  void add(const Link& link, std::string_view setting);

 private:
  LogLimiter limiter_;
};

}  // namespace rpc::detail
