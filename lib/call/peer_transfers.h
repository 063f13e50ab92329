// The load-shedding state for long messages, which all the sessions to one peer share.
#pragma once

#include <absl/container/node_hash_map.h>

#include <cstdint>

#include "lib/base/fair_share.h"
#include "lib/base/load_shedder.h"
#include "lib/call/transfer_shedder.h"

namespace rpc::detail {

struct PeerTransfers {
  /// For the long requests that this side sends.
  LoadShedder own_requests;
  /// For the long requests from the peer, and for the long responses to it.
  TransferShedder::Capacity inbound;
  TransferShedder::Capacity outbound;
  std::uint32_t sessions = 0;
};

class PeerTransfersTable {
 public:
  PeerTransfers& join(PeerId peer) {
    PeerTransfers& transfers = peers_[peer];
    ++transfers.sessions;
    return transfers;
  }

  void leave(PeerId peer) {
    if (--peers_.at(peer).sessions == 0) peers_.erase(peer);
  }

 private:
  absl::node_hash_map<PeerId, PeerTransfers> peers_;
};

}  // namespace rpc::detail
