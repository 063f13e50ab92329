// What a sender tells its receiver of the memory that it may read.
#pragma once

#include <cstdint>

#include "transports/shm/peer_memory.h"

namespace rpc::shm {

/// Its pieces follow.
struct OfferHeader {
  PeerMemory::LeaseName lease;
  /// The sender's id for itself. After a `fork` it is not the process that made the socket.
  std::int32_t process = 0;
  std::uint32_t regions_sent = 0;
};

struct OfferedPiece {
  /// Within the region, or with none, within the sender's process.
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::uint32_t region = 0;
};

}  // namespace rpc::shm
