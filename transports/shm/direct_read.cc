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
    } else if (peer_->process() != 0 && peer_->process() == header.process) {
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
}

DirectState ShmRead::advance(Time now) {
  if (has_failed_ || !peer_->is_open()) return DirectState::kFailed;
  const std::size_t size = budget_.take(bytes_left_, now);
  if (size == 0) return DirectState::kPending;
  const Lease lease = peer_->peers_lease(header_.lease);
  if (!lease.begin(Lease::Use::kCopying)) return DirectState::kFailed;
  const bool has_copied = copy(size);
  if (!lease.end(Lease::Use::kCopying) || !has_copied) return DirectState::kFailed;
  bytes_left_ -= size;
  return bytes_left_ == 0 ? DirectState::kDone : DirectState::kPending;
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
    const ssize_t copied = process_vm_readv(peer_->process(), local.data(), local.size(),
                                            remote.data(), remote.size(), 0);
    if (copied < 0 && errno != EFAULT && errno != ENOMEM) peer_->mark_process_unreadable();
    if (copied != static_cast<ssize_t>(remote_bytes) || stamp != header_.stamp) return false;
  }
  return true;
}

}  // namespace rpc::shm
