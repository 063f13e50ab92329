// The sender's side of a cooperative copy. See invitation.h.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/base/list.h"
#include "librpc/direct_transfer.h"
#include "transports/shm/peer_memory.h"

namespace rpc::shm {

/// Writes the exposed pieces of one transfer into the receiver, from the last byte backwards.
class ShmWrite : public detail::ListNode<ShmWrite> {
 public:
  /// `peer` and the memory of `pieces` must outlive this.
  ShmWrite(PeerMemory& peer, PeerMemory::LeaseId transfer, std::span<const MemoryPiece> pieces);

  bool is_invited() const { return lease_.is_offered(); }

  /// Writes one chunk, if invited, and returns its size. It unlinks itself once it can write no
  /// more.
  std::size_t write_next();

 private:
  /// Returns the chunk's size, or 0 if nothing is left for this side or the write failed.
  std::size_t write_chunk();

  PeerMemory& peer_;
  const Lease lease_;
  const pid_t process_;
  /// The pieces that are still to be written.
  std::vector<std::span<std::byte>> sources_;
  std::uint64_t written_bytes_ = 0;
};

}  // namespace rpc::shm
