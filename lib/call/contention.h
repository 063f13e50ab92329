// Keeps so many peers from sharing a link that none of their long messages is in time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lib/base/fair_share.h"
#include "librpc/types.h"

namespace rpc::detail {

/// The peers whose long requests are arriving, or else whose long responses are leaving. Each is
/// judged by its own misses, so one that is slow by itself gets nobody else refused.
class Contention {
 public:
  /// What is remembered of a peer.
  struct LastMiss {
    std::size_t rivals = 0;
    Time at;
  };

  void add(PeerId peer) { messages_.add(peer, 1); }
  void remove(PeerId peer) { messages_.subtract(peer, 1); }

  /// A peer with a longer queue may have only itself to blame.
  void note_miss(PeerId peer, LastMiss& miss, Time now) const {
    if (messages_.of(peer) <= 2) miss = {rivals_of(peer), now};
  }

  /// A peer is taken beside a third as many rivals as made it miss, and slowly beside more.
  bool sheds(PeerId peer, const LastMiss& miss, Duration timeout, Time now) const {
    constexpr std::int64_t kTimeoutsPerRival = 16;
    if (miss.rivals == 0) return false;
    const std::size_t regained =
        (now - miss.at) / kTimeoutsPerRival / std::max(timeout, Duration(1));
    return regained <= miss.rivals && rivals_of(peer) > (miss.rivals + 1) / 3 + regained;
  }

 private:
  std::size_t rivals_of(PeerId peer) const {
    return messages_.peers() - (messages_.of(peer) != 0 ? 1 : 0);
  }

  PeerCounts messages_;
};

}  // namespace rpc::detail
