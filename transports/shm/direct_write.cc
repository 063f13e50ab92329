#include "transports/shm/direct_write.h"

#include <absl/container/inlined_vector.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "transports/shm/invitation.h"

namespace rpc::shm {
namespace {

/// About 15 µs of copying, which is how long a packet that arrives meanwhile may wait.
constexpr std::size_t kChunkBytes = 256 << 10;

iovec at_address(std::uint64_t address, std::size_t size) {
  return {reinterpret_cast<void*>(address), size};
}

}  // namespace

ShmWrite::ShmWrite(PeerMemory& peer, PeerMemory::LeaseId transfer,
                   std::span<const MemoryPiece> pieces)
    : peer_(peer), lease_(peer.peers_invitation().lease, transfer.generation), process_(getpid()) {
  sources_.reserve(pieces.size());
  for (const MemoryPiece& piece : pieces) sources_.push_back(piece.bytes);
}

std::size_t ShmWrite::write_next() {
  // The receiver watches only the process that made the offer, so its forked child must not write.
  if (getpid() != process_ || !peer_.can_write_to_peer()) {
    unlink();
    return 0;
  }
  if (!lease_.begin(Lease::Use::kCopying)) return 0;
  const std::size_t size = write_chunk();
  if (!lease_.end(Lease::Use::kCopying) || size == 0 || sources_.empty()) unlink();
  return size;
}

std::size_t ShmWrite::write_chunk() {
  const InvitationMemory& terms = peer_.peers_invitation();
  const std::uint64_t unread_bytes = terms.unread_bytes;
  if (unread_bytes <= written_bytes_ || !peer_.watch_process(terms.process) || peer_.has_gone())
    return 0;

  // The list is built backwards, and has the new total at both ends.
  const iovec total{&written_bytes_, sizeof(written_bytes_)};
  absl::InlinedVector<iovec, 8> local{total};
  const std::size_t most = std::min<std::uint64_t>(unread_bytes - written_bytes_, kChunkBytes);
  std::size_t size = 0;
  while (size < most && !sources_.empty() && local.size() < IOV_MAX - 1) {
    std::span<std::byte>& source = sources_.back();
    const std::span<std::byte> part = source.last(std::min(source.size(), most - size));
    local.push_back({part.data(), part.size()});
    size += part.size();
    source = source.first(source.size() - part.size());
    if (source.empty()) sources_.pop_back();
  }
  local.push_back(total);
  std::ranges::reverse(local);
  written_bytes_ += size;

  const std::array remote{at_address(terms.receipt + offsetof(Receipt, claimed), total.iov_len),
                          at_address(terms.destination_end - written_bytes_, size),
                          at_address(terms.receipt + offsetof(Receipt, written), total.iov_len)};
  const ssize_t copied = process_vm_writev(peer_.process().id(), local.data(), local.size(),
                                           remote.data(), remote.size(), 0);
  if (copied < 0 && errno != EFAULT && errno != ENOMEM) peer_.mark_peer_unwritable();
  return copied == static_cast<ssize_t>(size + 2 * total.iov_len) ? size : 0;
}

}  // namespace rpc::shm
