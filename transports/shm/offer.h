// What a sender tells its receiver of the memory that it may read.
#pragma once

#include <cstdint>

#include "transports/shm/peer_memory.h"

namespace rpc::shm {

/// One `OfferedPiece` for each piece follows the header.
struct OfferHeader {
  PeerMemory::LeaseId lease;
  /// The sender's process id. After a `fork` it differs from the one in the socket's credentials.
  std::int32_t process = 0;
  std::uint32_t regions_sent = 0;
  /// A unique value, and where it lies in that process. The receiver reads it along with the data,
  /// which reveals a sender that has called `exec`.
  std::uint64_t stamp = 0;
  std::uint64_t stamp_address = 0;
};

struct OfferedPiece {
  /// An offset in the region or, if `region` is 0, an address in the sender's process.
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::uint32_t region = 0;
};

}  // namespace rpc::shm
