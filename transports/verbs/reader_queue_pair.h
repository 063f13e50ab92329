// The receiver's side of direct transfers: RDMA READs from one peer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "librpc/direct_transfer.h"
#include "transports/verbs/reliable_queue_pair.h"

namespace rpc::verbs {

/// The first offer connects the queue pair, and it is reconnected when an offer shows that the
/// sender has replaced its own. So no READ waits for a queue pair that the sender has destroyed.
class ReaderQueuePair final : public ReliableQueuePair {
 public:
  using ReliableQueuePair::ReliableQueuePair;

  /// Returns false on failure. The peer gets no remote access through this queue pair.
  bool open() { return create(0); }

  /// A step is refused if it would register many pieces that average under `min_piece_bytes`.
  static std::unique_ptr<DirectRead> prepare_read(std::shared_ptr<ReaderQueuePair> pair,
                                                  std::size_t min_piece_bytes);

 private:
  class Read;

  /// Connects to the offer's queue pair if needed. Returns whether its windows can be read.
  bool accept(const ReadOffer& offer);

  /// The generation of the sender's queue pair that this one is connected to.
  std::optional<Generation> sender_;
  std::uint64_t newest_offer_ = 0;
};

}  // namespace rpc::verbs
