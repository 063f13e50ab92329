// Predicts how long a long message would wait to be sent.
#pragma once

#include <absl/container/node_hash_map.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "lib/base/fair_share.h"
#include "lib/base/load_shedder.h"
#include "lib/call/contention.h"
#include "librpc/types.h"

namespace rpc::detail {

/// The unsent bytes of the long requests, or else the long responses, to one peer. A message that
/// is cut off by its deadline has used the link for nothing, so under overload it is better not
/// begun. Each `size` is that of a whole message.
class SendBacklog {
 public:
  void add(std::size_t size, Time now) {
    update_busy_time(now);
    unsent_[std::bit_width(size)] += size;
    ++messages_;
  }

  void on_sent(std::size_t size, std::size_t bytes) {
    unsent_[std::bit_width(size)] -= bytes;
    sent_bytes_ += static_cast<double>(bytes);
  }

  /// For a message that has all been sent, or never will be.
  void remove(std::size_t size, std::size_t unsent_bytes, Time now) {
    update_busy_time(now);
    unsent_[std::bit_width(size)] -= unsent_bytes;
    --messages_;
  }

  /// Such a message has missed its deadline, or was refused.
  void on_overload(Time now) { shedder_.on_overload(now); }
  bool is_overloaded(Duration timeout, Time now) const {
    return shedder_.is_overloaded(timeout, now);
  }

  /// Whether to refuse a call that would add such a message.
  bool sheds(std::size_t size, Duration timeout, Time now);

 private:
  void update_busy_time(Time now) {
    if (messages_ != 0) busy_ns_ += static_cast<double>((now - updated_at_).count());
    updated_at_ = now;
  }

  /// By the bit width of the size, since receivers let shorter messages go first.
  std::array<std::uint64_t, 32> unsent_{};
  std::size_t messages_ = 0;
  /// Their ratio is the rate at which the backlog drains.
  double sent_bytes_ = 0;
  double busy_ns_ = 0;
  Time updated_at_;
  LoadShedder shedder_;
};

/// What the sessions to a peer know of its long messages.
struct PeerTransfers {
  SendBacklog requests;
  SendBacklog responses;
  Contention::LastMiss inbound_miss;
  Contention::LastMiss outbound_miss;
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
