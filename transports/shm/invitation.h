// The receiver's side of a cooperative copy. It reads a large message from the front while the
// sender, if it has nothing else to do, writes it from the back. Two cores then share the one copy.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "librpc/transport.h"
#include "transports/shm/peer_memory.h"

namespace rpc::shm {

/// The sender's progress, in bytes from the end of the destination. Each of its system calls writes
/// `claimed`, then the data, then `written`, and stops at the first fault. A receipt is private
/// memory, so only a sender that really can write to this process can claim to have done so.
struct Receipt {
  std::atomic<std::uint64_t> claimed;
  std::atomic<std::uint64_t> written;
};

/// Lets a sender write to a destination. It must be kept until `try_close` has succeeded, since a
/// write that has begun cannot be stopped.
class Invitation {
 public:
  static bool is_supported();

  /// Returns null if `peer` cannot be invited now. `hold` must keep `destination` from being
  /// reused.
  static std::shared_ptr<Invitation> issue(const std::shared_ptr<PeerMemory>& peer,
                                           PeerMemory::LeaseId transfer,
                                           std::span<std::byte> destination, const BodyHold& hold);

  Invitation(std::shared_ptr<PeerMemory> peer, std::shared_ptr<Receipt> receipt, Lease lease,
             BodyHold hold);

  /// Keeps the sender from writing more than this many bytes.
  void set_unread_bytes(std::size_t bytes) { peer_->own_invitation().unread_bytes = bytes; }
  /// The bytes that the sender has written or is writing. It is only a hint, and never falls.
  std::size_t claimed_bytes();

  /// Withdraws the invitation, and returns whether the sender has stopped writing. If so, the hold
  /// is dropped and `written_bytes` is final.
  bool try_close();
  std::size_t written_bytes() const { return written_bytes_; }

 private:
  const std::shared_ptr<PeerMemory> peer_;
  /// Null once the invitation is closed.
  std::shared_ptr<Receipt> receipt_;
  const Lease lease_;
  BodyHold hold_;
  std::size_t claimed_bytes_ = 0;
  std::size_t written_bytes_ = 0;
};

}  // namespace rpc::shm
