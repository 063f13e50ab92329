#include "transports/shm/direct_read.h"

#include <absl/container/inlined_vector.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstring>
#include <ranges>

#include "lib/base/bytes.h"

namespace rpc::shm {

ShmRead::~ShmRead() {
  if (invitation_ != nullptr) close_invitation(Time());
}

// Returns whether the offer is of `size` bytes, all of which this process can try to reach.
bool ShmRead::parse(Bytes offer, std::size_t size) {
  sources_.clear();
  if (!peer_->is_open() || offer.size() < sizeof(OfferHeader) ||
      (offer.size() - sizeof(OfferHeader)) % sizeof(OfferedPiece) != 0) {
    return false;
  }
  const auto header = detail::load<OfferHeader>(offer.data());
  header_ = header;
  std::size_t total = 0;
  for (; offer.size() > sizeof(header); offer = offer.first(offer.size() - sizeof(OfferedPiece))) {
    const auto piece = detail::load<OfferedPiece>(offer.last(sizeof(OfferedPiece)).data());
    total += piece.size;
    if (piece.region != 0) {
      const Mapping* const region = peer_->find_region(piece.region, header.regions_sent);
      if (region == nullptr || piece.address > region->size ||
          piece.size > region->size - piece.address) {
        return false;
      }
      sources_.push_back({piece.address, piece.size, region->data});
    } else if (peer_->watch_process(header.process)) {
      sources_.push_back({piece.address, piece.size, nullptr});
    } else {
      peer_->mark_process_unreadable();
      return false;
    }
  }
  return total == size;
}

std::optional<Body> ShmRead::borrow(Bytes offer, std::size_t size) {
  if (!parse(offer, size) || std::ranges::any_of(sources_, [](const Source& source) {
        return source.region == nullptr;
      })) {
    return std::nullopt;
  }
  const Lease lease = peer_->peers_lease(header_.lease);
  if (!lease.begin(Lease::Use::kBorrowing)) return std::nullopt;
  Body body;
  for (const Source& source : sources_ | std::views::reverse)
    body.append({source.region.get() + source.address, source.size});
  body.append({}, [lease, word = peer_->segment(), regions = std::move(sources_), own = getpid()] {
    // A forked child shares the lease's word, and must not end a borrow that its parent still has.
    if (getpid() == own) lease.end(Lease::Use::kBorrowing);
  });
  return body;
}

void ShmRead::start(Bytes offer, std::span<const MemoryPiece> destination, Time /*now*/) {
  targets_.clear();
  for (const MemoryPiece& piece : destination | std::views::reverse) {
    targets_.push_back(piece.bytes);
    bytes_left_ += piece.bytes.size();
  }
  has_failed_ = !parse(offer, bytes_left_);
  may_invite_ = hold_ && destination.size() == 1 && bytes_left_ > CopyBudget::kBytesPerPass &&
                !has_failed_ && peer_->watch_process(header_.process);
}

// Even a failed read waits for the sender's last write, since the destination is then filled from
// datagrams and passed to the application.
DirectState ShmRead::advance(Time now) {
  while (true) {
    has_failed_ = has_failed_ || !read_next(now);
    if (invitation_ == nullptr) break;
    const bool has_more = !has_failed_ && unclaimed_bytes() != 0;
    if (has_more || !close_invitation(now)) return DirectState::kPending;
    // The next turn reads whatever the sender claimed and then failed to write.
  }
  if (has_failed_) return DirectState::kFailed;
  return bytes_left_ == 0 ? DirectState::kDone : DirectState::kPending;
}

std::size_t ShmRead::unclaimed_bytes() const {
  const std::size_t claimed = invitation_ != nullptr ? invitation_->claimed_bytes() : 0;
  return bytes_left_ - std::min(claimed, bytes_left_);
}

// Copies as much as the budget allows. Returns false if the transfer has failed.
bool ShmRead::read_next(Time now) {
  if (!peer_->is_open()) return false;
  const std::size_t size = budget_.take(unclaimed_bytes(), now);
  if (size == 0) return true;
  const Lease lease = peer_->peers_lease(header_.lease);
  if (!lease.begin(Lease::Use::kCopying)) return false;
  bytes_left_ -= size;
  invite(bytes_left_);
  const bool has_copied = copy(size);
  return lease.end(Lease::Use::kCopying) && has_copied;
}

void ShmRead::invite(std::size_t unread_bytes) {
  if (invitation_ != nullptr) return invitation_->set_unread_bytes(unread_bytes);
  if (!may_invite_ || unread_bytes == 0) return;
  invitation_ = Invitation::issue(peer_, header_.lease, targets_.back().last(unread_bytes), hold_);
  may_invite_ = invitation_ == nullptr;
}

bool ShmRead::close_invitation(Time now) {
  if (!invitation_->try_close()) {
    if (withdrawn_at_ == kNever) close_later_(invitation_);
    withdrawn_at_ = std::min(withdrawn_at_, now);
    return false;
  }
  bytes_left_ -= std::min(invitation_->written_bytes(), bytes_left_);
  invitation_.reset();
  withdrawn_at_ = kNever;
  return true;
}

bool ShmRead::copy(std::size_t size) {
  while (size != 0) {
    absl::InlinedVector<iovec, 8> local;
    absl::InlinedVector<iovec, 8> remote;
    std::size_t remote_bytes = 0;
    while (size != 0 && local.size() < IOV_MAX - 1) {
      Source& source = sources_.back();
      std::span<std::byte>& target = targets_.back();
      const std::size_t part = std::min({source.size, target.size(), size});
      if (source.region != nullptr) {
        std::memcpy(target.data(), source.region.get() + source.address, part);
      } else {
        local.push_back({target.data(), part});
        remote.push_back({reinterpret_cast<void*>(source.address), part});
        remote_bytes += part;
      }
      size -= part;
      source.address += part;
      target = target.subspan(part);
      source.size -= part;
      if (source.size == 0) sources_.pop_back();
      if (target.empty()) targets_.pop_back();
    }
    if (remote_bytes == 0) continue;
    std::uint64_t stamp = ~header_.stamp;
    local.push_back({&stamp, sizeof(stamp)});
    remote.push_back({reinterpret_cast<void*>(header_.stamp_address), sizeof(stamp)});
    remote_bytes += sizeof(stamp);
    const ssize_t copied = process_vm_readv(peer_->process().id(), local.data(), local.size(),
                                            remote.data(), remote.size(), 0);
    // If the sender has exited, the bytes may have come from a process that took over its id.
    if ((copied < 0 && errno != EFAULT && errno != ENOMEM) || peer_->process().has_exited()) {
      peer_->mark_process_unreadable();
      return false;
    }
    if (copied != static_cast<ssize_t>(remote_bytes) || stamp != header_.stamp) return false;
  }
  return true;
}

}  // namespace rpc::shm
