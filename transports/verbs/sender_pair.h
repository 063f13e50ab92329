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
#include "transports/verbs/reliable_pair.h"

namespace rpc::verbs {

/// Each piece gets a window of type 2, which works only through the queue pair that bound it. No
/// region has remote access of its own, so the peer reaches nothing else.
class SenderPair final : public ReliablePair {
 public:
  /// Making a window takes a system call, so they are kept. This many serve one message in each of
  /// a session's default slots.
  static constexpr std::size_t kMaxWindows = 1024;
  /// So that one message of many pieces leaves windows for the others.
  static constexpr std::size_t kMaxWindowsInOffer = 64;

  using ReliablePair::ReliablePair;

  /// Connects to the receiver's queue pair. False if that fails.
  bool open(const ReadRequest& request);
  Generation reader() const { return offer_.reader; }

  /// Null if not even the first piece can be exposed.
  static std::unique_ptr<Exposure> expose(std::shared_ptr<SenderPair> pair,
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
  /// What must last for as long as the peer can read.
  struct Loan {
    BodyHold hold;
    /// Those that were registered for this step alone.
    std::vector<Owned<ibv_mr>> regions;
    absl::InlinedVector<BoundWindow, 2> windows;
    /// The last of its binds or, once it is revoked, of its invalidations.
    std::uint64_t last_request = 0;
  };

  /// Adds a window to the loan. False if that fails.
  bool bind(const MemoryPiece& piece, Loan& loan);
  ibv_mr* region_for(const MemoryPiece& piece, Loan& loan) const;
  bool has_free_window();
  void revoke(Loan loan);

  ReadOffer offer_;
  std::vector<Owned<ibv_mw>> windows_;
  std::vector<ibv_mw*> free_windows_;
  /// Their invalidations have not completed. The oldest is first.
  std::deque<Loan> revoked_;
};

}  // namespace rpc::verbs
