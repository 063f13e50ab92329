// Refuses the long messages that a busy link would not carry in time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/base/fair_share.h"
#include "lib/base/load_shedder.h"
#include "librpc/types.h"

namespace rpc::detail {

/// The long requests that are arriving at a callee, or else the long responses that are leaving it.
/// One that is cut off by its deadline has used the link for nothing, so it is better not begun.
/// Each peer is judged by its own misses, so one that is slow by itself gets nobody else refused.
class Contention {
 public:
  struct Transfer {
    std::size_t size = 0;
    Time started_at;
    std::uint64_t moved_before = 0;
  };

  /// What the link carried for all peers while one peer's message was too slow.
  struct Capacity {
    double bytes_per_ns = 0;
    Time valid_until;
  };

  Transfer start(PeerId peer, std::size_t size, Time now);
  void on_moved(std::size_t bytes) { moved_bytes_ += bytes; }

  /// Either may precede `end`, and updates what is known of the peer.
  void on_missed_deadline(const Transfer& transfer, Capacity& capacity, Time now);
  void on_complete(const Transfer& transfer, Capacity& capacity, Time now) const;
  void end(PeerId peer, const Transfer& transfer);

  bool sheds(PeerId peer, const Capacity& capacity, std::size_t size, Duration timeout, Time now);

 private:
  double rate_during(const Transfer& transfer, Time now) const;

  PeerCounts messages_;
  PeerCounts bytes_;
  std::uint64_t moved_bytes_ = 0;
  LoadShedder shedder_;
};

}  // namespace rpc::detail
