// Copies a message out of its sender's memory, or borrows it there.
#pragma once

#include <absl/functional/any_invocable.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "librpc/direct_transfer.h"
#include "transports/shm/invitation.h"
#include "transports/shm/offer.h"

namespace rpc::shm {

/// Bounds what an endpoint copies in one pass, so that small calls do not wait for a whole message.
class CopyBudget {
 public:
  /// About 50 µs of copying, of which the system call's overhead is a few percent.
  static constexpr std::size_t kBytesPerPass = 512 << 10;

  explicit CopyBudget(absl::AnyInvocable<void()> request_pass)
      : request_pass_(std::move(request_pass)) {}

  /// Returns how much of `wanted` may be copied. A change in `now` marks a new pass of the loop.
  std::size_t take(std::size_t wanted, Time now) {
    if (std::exchange(pass_at_, now) != now) left_ = kBytesPerPass;
    const std::size_t taken = std::min(wanted, left_);
    left_ -= taken;
    if (taken < wanted) request_pass_();
    return taken;
  }

  void request_pass() { request_pass_(); }

 private:
  absl::AnyInvocable<void()> request_pass_;
  Time pass_at_;
  std::size_t left_ = 0;
};

class ShmRead final : public DirectRead {
 public:
  /// Takes an invitation that could not be closed yet. It must keep trying, and then request a
  /// pass.
  using CloseLater = absl::AnyInvocable<void(std::shared_ptr<Invitation>)>;

  ShmRead(std::shared_ptr<PeerMemory> peer, CopyBudget& budget, CloseLater close_later)
      : peer_(std::move(peer)), budget_(budget), close_later_(std::move(close_later)) {}
  ~ShmRead() override;

  void allow_writes(const BodyHold& hold) override { hold_ = hold; }
  Time stalled_since() const override { return withdrawn_at_; }
  Bytes request() const override { return {}; }
  std::optional<Body> borrow(Bytes offer, std::size_t size) override;
  void start(Bytes offer, std::span<const MemoryPiece> destination, Time now) override;
  DirectState advance(Time now) override;

 private:
  /// A piece of the sender's memory.
  struct Source {
    /// An integer rather than a pointer, since the sender may supply any value.
    std::uintptr_t address;
    std::size_t size;
    /// The region that `address` is an offset in. Null means the sender's address space.
    std::shared_ptr<std::byte> region;
  };

  bool parse(Bytes offer, std::size_t size);
  std::size_t unclaimed_bytes() const;
  bool read_next(Time now);
  void invite(std::size_t unread_bytes);
  bool close_invitation(Time now);
  bool copy(std::size_t size);

  const std::shared_ptr<PeerMemory> peer_;
  CopyBudget& budget_;
  CloseLater close_later_;
  /// Empty unless the sender may write to the destination.
  BodyHold hold_;
  OfferHeader header_;
  bool has_failed_ = false;
  /// The pieces still to copy from and to, in reverse order.
  std::vector<Source> sources_;
  std::vector<std::span<std::byte>> targets_;
  std::size_t bytes_left_ = 0;
  bool may_invite_ = false;
  std::shared_ptr<Invitation> invitation_;
  /// When this began to wait for the sender's last write, or `kNever`.
  Time withdrawn_at_ = kNever;
};

}  // namespace rpc::shm
