// The sender's side of direct transfers: the memory windows that one peer may read.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "librpc/direct_transfer.h"
#include "transports/verbs/reliable_queue_pair.h"

namespace rpc::verbs {

/// Each piece gets a type 2 memory window, which works only through the queue pair that bound it.
/// No memory region allows remote access itself, so the peer can read nothing else.
class SenderQueuePair final : public ReliableQueuePair {
 public:
  /// Allocating a window takes a system call, so they are reused. This many are enough for one
  /// message in each of a session's default slots.
  static constexpr std::size_t kMaxWindows = 1024;
  /// So that one message of many pieces leaves windows for the others.
  static constexpr std::size_t kMaxWindowsInOffer = 64;

  using ReliableQueuePair::ReliableQueuePair;

  /// Connects to the receiver's queue pair. False if that fails.
  bool open(const ReadRequest& request);
  Generation reader() const { return offer_.reader; }

  /// Null if not even the first piece can be exposed.
  static std::unique_ptr<Exposure> expose(std::shared_ptr<SenderQueuePair> pair,
                                          std::span<const MemoryPiece> pieces, BodyHold hold,
                                          std::size_t max_offer_bytes);

  void poll() override;
  void close() override;

 private:
  class WindowExposure;

  struct BoundWindow {
    ibv_mw* window;
    std::uint32_t rkey;
  };
  /// The resources that must stay alive for as long as the peer can read.
  struct ExposedMemory {
    BodyHold hold;
    /// The memory regions that were registered for this step alone.
    std::vector<Owned<ibv_mr>> regions;
    absl::InlinedVector<BoundWindow, 2> windows;
    /// The work request of the last bind or, after `revoke`, of the last invalidation.
    std::uint64_t last_request = 0;
  };

  /// Enqueues the bind of a window to `piece`, and adds it to `exposed`. Returns false on failure.
  bool bind(const MemoryPiece& piece, ExposedMemory& exposed);
  ibv_mr* region_for(const MemoryPiece& piece, ExposedMemory& exposed) const;
  bool has_free_window();
  void revoke(ExposedMemory exposed);

  ReadOffer offer_;
  std::vector<Owned<ibv_mw>> windows_;
  std::vector<ibv_mw*> free_windows_;
  /// Revoked memory whose invalidations have not completed, oldest first.
  std::deque<ExposedMemory> revoked_;
};

}  // namespace rpc::verbs
