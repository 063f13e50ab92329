// Refuses the long messages that a busy link would not carry in time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/base/fair_share.h"
#include "lib/base/load_shedder.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Tracks a callee's long messages in one direction. A message that its deadline cuts off wastes
/// bandwidth, so it is better refused at the start. Capacity is estimated from each peer's own
/// missed deadlines, so that one slow peer does not get the others refused.
class TransferShedder {
 public:
  struct Transfer {
    std::size_t size = 0;
    Time started_at;
    std::uint64_t moved_before = 0;
  };

  /// The total throughput of all peers, measured while one peer's message missed its deadline.
  struct Capacity {
    double bytes_per_ns = 0;
    Time valid_until;
  };

  Transfer start(PeerId peer, std::size_t size, Time now);
  void on_moved(std::size_t bytes) { moved_bytes_ += bytes; }

  /// Each updates the peer's `capacity`, and may be called before `end`.
  void on_missed_deadline(const Transfer& transfer, Capacity& capacity, Time now);
  void on_complete(const Transfer& transfer, Capacity& capacity, Time now) const;
  void end(PeerId peer, const Transfer& transfer);

  /// Whether `sheds` can return true for any peer.
  bool may_shed(Time now) const { return now < last_valid_until_; }
  bool sheds(PeerId peer, const Capacity& capacity, std::size_t size, Duration timeout, Time now);

 private:
  double rate_during(const Transfer& transfer, Time now) const;

  PeerCounts messages_;
  PeerCounts bytes_;
  std::uint64_t moved_bytes_ = 0;
  Time last_valid_until_;
  LoadShedder shedder_;
};

}  // namespace rpc::detail
