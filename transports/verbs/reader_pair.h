// The receiver's side of direct transfers: RDMA READs from one peer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "librpc/direct_transfer.h"
#include "transports/verbs/reliable_pair.h"

namespace rpc::verbs {

/// It is connected by the first offer, and again whenever one shows that the sender has replaced
/// its end. So no READ waits for a queue pair that the sender knows to be gone.
class ReaderPair final : public ReliablePair {
 public:
  using ReliablePair::ReliablePair;

  /// False if that fails. The peer can do nothing through this end.
  bool open() { return create(0); }

  /// A step is refused if it would register many pieces that average under `min_piece_bytes`.
  static std::unique_ptr<DirectRead> prepare_read(std::shared_ptr<ReaderPair> pair,
                                                  std::size_t min_piece_bytes);

 private:
  class Read;

  /// Whether the offer's windows can be read now.
  bool accept(const ReadOffer& offer);

  /// The end that it is connected to.
  std::optional<Generation> sender_;
  std::uint64_t newest_offer_ = 0;
};

}  // namespace rpc::verbs
