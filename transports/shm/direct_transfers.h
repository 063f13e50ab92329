// The direct transfers of shm. A receiver copies with `process_vm_readv`, or from a region that
// both sides have mapped. An idle sender helps with `process_vm_writev`.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "librpc/direct_transfer.h"
#include "transports/shm/direct_read.h"
#include "transports/shm/direct_write.h"
#include "transports/shm/peers.h"

namespace rpc::shm {

class ShmDirect final : public DirectTransfers {
 public:
  /// The smallest body and the smallest payload that use a direct transfer.
  struct Thresholds {
    std::size_t body_bytes = 0;
    std::size_t payload_bytes = 0;
  };

  /// `request_pass` must make the endpoint advance its transfers again.
  ShmDirect(const Peers& peers, Thresholds thresholds, absl::AnyInvocable<void()> request_pass)
      : peers_(peers), thresholds_(thresholds), budget_(std::move(request_pass)) {}
  ~ShmDirect() override;

  bool is_enabled() const { return thresholds_.body_bytes != 0; }

  bool suits(const Route& route, std::span<const MemoryPiece> pieces, std::size_t size,
             bool is_body) override;
  std::unique_ptr<DirectRead> prepare_read(const Route& route, Time now) override;
  std::unique_ptr<Exposure> expose(const Route& route, Bytes request,
                                   std::span<const MemoryPiece> pieces, BodyHold hold,
                                   std::size_t max_offer_bytes, Time now) override;
  std::optional<SharedRegion> allocate_shared(std::size_t size) override;
  void free_shared(MemoryKey key);

  /// Whether a receiver has invited this side to write part of a transfer.
  bool is_invited() { return !writes_.empty() && find_invited() != nullptr; }
  /// Writes one chunk of such a transfer, if there is one.
  void write_invited() {
    if (!writes_.empty()) write_next();
  }
  std::uint64_t written_bytes() const { return written_bytes_; }

  /// When to recheck memory that was revoked while a peer was using it. The peer sends no notice
  /// when it is done, since that may happen on any thread, even after its endpoint is destroyed.
  Time next_reap() const { return next_reap_; }
  void reap(Time now);
  void quiesce();

 private:
  class ShmExposure;

  struct Region {
    /// Closed once it has been sent.
    net::FileDescriptor file;
    const std::byte* start = nullptr;
    std::shared_ptr<PeerMemory> sent_to;
    std::uint8_t number = 0;
  };

  struct ExposedMemory {
    std::shared_ptr<PeerMemory> peer;
    PeerMemory::LeaseId lease;
    BodyHold hold;
  };

  std::shared_ptr<PeerMemory> memory_of(const Route& route) const;
  /// Returns the piece's shared region, and sends it to `peer` first if needed. Null if the piece
  /// is in none, or `peer` cannot have it.
  const Region* share(const MemoryPiece& piece, const std::shared_ptr<PeerMemory>& peer);
  void revoke(ExposedMemory exposed);
  void reap_soon();
  ShmWrite* find_invited();
  void write_next();

  const Peers& peers_;
  const Thresholds thresholds_;
  /// See `OfferHeader::stamp`.
  const std::uint64_t stamp_ = std::chrono::steady_clock::now().time_since_epoch().count();
  CopyBudget budget_;
  absl::flat_hash_map<MemoryKey, Region> regions_;
  std::vector<ExposedMemory> revoked_;
  /// The invitations that were withdrawn during a write.
  std::vector<std::shared_ptr<Invitation>> withdrawn_;
  detail::List<ShmWrite, ShmWrite> writes_;
  std::uint64_t written_bytes_ = 0;
  Time next_reap_ = kNever;
  Duration reap_interval_{};
};

}  // namespace rpc::shm
