// Packets that wait for an address handle.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <vector>

#include "librpc/transport.h"
#include "transports/verbs/address_handles.h"
#include "transports/verbs/send_queue.h"

namespace rpc::verbs {

/// Without this queue, a server would drop its first reply to every new host, and the client would
/// wait for a timeout.
class ParkedPackets {
 public:
  static constexpr std::size_t kMaxPerHost = 64;
  static constexpr std::size_t kMaxInAll = 1024;

  bool empty() const { return count_ == 0; }

  /// Keeps a copy, unless there is no room.
  bool park(const TxPacket& packet);

  /// Sends the packets whose address handles are ready. Returns how many were dropped because
  /// theirs could not be created.
  std::size_t release(AddressHandles& handles, SendQueue& sends, Time now);

 private:
  struct Packet {
    std::uint32_t qp_number = 0;
    std::vector<std::byte> bytes;
  };

  absl::flat_hash_map<PeerHost, std::vector<Packet>> by_host_;
  std::size_t count_ = 0;
};

}  // namespace rpc::verbs
