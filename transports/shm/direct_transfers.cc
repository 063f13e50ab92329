#include "transports/shm/direct_transfers.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <new>
#include <thread>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/net/detached_thread.h"

namespace rpc::shm {

namespace {

constexpr Duration kLongestReapInterval = std::chrono::milliseconds(10);

// A sender that was paused just before its write will make it when it resumes, so the destination
// has to outlive the endpoint. If no thread can be started, it is never freed.
void close_in_background(std::shared_ptr<Invitation> invitation) {
  auto* const kept = new std::shared_ptr(std::move(invitation));
  net::start_detached_thread("wait for a paused sender", [kept] {
    while (!(*kept)->try_close()) std::this_thread::sleep_for(kLongestReapInterval);
    delete kept;
  }).IgnoreError();
}

}  // namespace

class ShmDirect::ShmExposure final : public Exposure {
 public:
  ShmExposure(ShmDirect& direct, ExposedMemory exposed, std::vector<std::byte> offer)
      : direct_(direct), exposed_(std::move(exposed)), offer_(std::move(offer)) {
    exposed_.peer->own_lease(exposed_.lease).offer();
  }
  ~ShmExposure() override { direct_.revoke(std::move(exposed_)); }

  void await_invitation(std::span<const MemoryPiece> pieces) {
    direct_.writes_.push_back(write_.emplace(*exposed_.peer, exposed_.lease, pieces));
  }

  DirectState advance(Time /*now*/) override { return DirectState::kDone; }
  std::size_t pieces() const override {
    return (offer_.size() - sizeof(OfferHeader)) / sizeof(OfferedPiece);
  }
  Bytes offer() const override { return offer_; }

 private:
  ShmDirect& direct_;
  ExposedMemory exposed_;
  std::vector<std::byte> offer_;
  std::optional<ShmWrite> write_;
};

// Only a forked child's copy is destroyed with no `quiesce`. The release functions are its parent's
// to run, so their holds are leaked.
ShmDirect::~ShmDirect() {
  if (!revoked_.empty()) static_cast<void>(new (std::nothrow) std::vector(std::move(revoked_)));
}

std::shared_ptr<PeerMemory> ShmDirect::memory_of(const Route& route) const {
  const Channel* const channel = peers_.find_channel(route);
  return channel != nullptr ? channel->memory() : nullptr;
}

bool ShmDirect::suits(const Route& route, std::span<const MemoryPiece> pieces, std::size_t size,
                      bool is_body) {
  const bool is_shared =
      std::ranges::all_of(pieces, [](const MemoryPiece& piece) { return piece.key.has_value(); });
  if (size < (is_body ? thresholds_.body_bytes : thresholds_.payload_bytes))
    return is_shared && is_body;
  const std::shared_ptr<PeerMemory> peer = memory_of(route);
  return peer != nullptr && (is_shared || peer->can_read_this_process());
}

std::unique_ptr<DirectRead> ShmDirect::prepare_read(const Route& route, Time /*now*/) {
  std::shared_ptr<PeerMemory> peer = memory_of(route);
  if (peer == nullptr) return nullptr;
  return std::make_unique<ShmRead>(std::move(peer), budget_,
                                   [this](std::shared_ptr<Invitation> invitation) {
                                     withdrawn_.push_back(std::move(invitation));
                                     reap_soon();
                                   });
}

std::unique_ptr<Exposure> ShmDirect::expose(const Route& route, Bytes /*request*/,
                                            std::span<const MemoryPiece> pieces, BodyHold hold,
                                            std::size_t max_offer_bytes, Time now) {
  const std::shared_ptr<PeerMemory> peer = memory_of(route);
  if (peer == nullptr) return nullptr;
  const std::size_t most = (max_offer_bytes - sizeof(OfferHeader)) / sizeof(OfferedPiece);
  pieces = pieces.first(std::min(pieces.size(), most));
  std::vector<std::byte> offer(sizeof(OfferHeader) + pieces.size() * sizeof(OfferedPiece));
  std::byte* next = offer.data() + sizeof(OfferHeader);
  bool names_process = false;
  std::size_t size = 0;
  for (const MemoryPiece& piece : pieces) {
    OfferedPiece offered{.address = reinterpret_cast<std::uintptr_t>(piece.bytes.data()),
                         .size = static_cast<std::uint32_t>(piece.bytes.size())};
    if (const Region* const region = share(piece, peer)) {
      offered.address = piece.bytes.data() - region->start;
      offered.region = region->number;
    }
    names_process |= offered.region == 0;
    size += offered.size;
    next = detail::store(next, offered);
  }
  if (names_process && !peer->can_read_this_process()) return nullptr;
  if (!revoked_.empty()) reap(now);
  const std::optional<PeerMemory::LeaseId> lease = peer->acquire_lease();
  if (!lease) return nullptr;
  OfferHeader header{.lease = *lease, .regions_sent = peer->regions_sent()};
  if (names_process) {
    header.process = getpid();
    header.stamp = stamp_;
    header.stamp_address = reinterpret_cast<std::uintptr_t>(&stamp_);
  }
  detail::store(offer.data(), header);
  auto exposure = std::make_unique<ShmExposure>(*this, ExposedMemory{peer, *lease, std::move(hold)},
                                                std::move(offer));
  if (names_process && size > CopyBudget::kBytesPerPass) exposure->await_invitation(pieces);
  return exposure;
}

[[gnu::noinline]] ShmWrite* ShmDirect::find_invited() {
  ShmWrite* invited = nullptr;
  writes_.visit_while([&invited](ShmWrite& write) {
    if (write.is_invited()) invited = &write;
    return invited == nullptr;
  });
  return invited;
}

[[gnu::noinline]] void ShmDirect::write_next() {
  if (ShmWrite* const write = find_invited()) written_bytes_ += write->write_next();
}

const ShmDirect::Region* ShmDirect::share(const MemoryPiece& piece,
                                          const std::shared_ptr<PeerMemory>& peer) {
  if (!piece.key) return nullptr;
  Region& region = regions_.at(*piece.key);
  if (region.sent_to == nullptr) {
    region.number = peer->send_region(region.file);
    if (region.number == 0) return nullptr;
    region.file.reset();
    region.sent_to = peer;
  }
  return region.sent_to == peer ? &region : nullptr;
}

std::optional<SharedRegion> ShmDirect::allocate_shared(std::size_t size) {
  absl::StatusOr<SharedFile> shared = create_shared_file("librpc-body", size, PeerAccess::kRead);
  if (!shared.ok()) return std::nullopt;
  const Mapping& mapping = shared->mapping;
  const auto key = reinterpret_cast<MemoryKey>(mapping.data.get());
  regions_[key] = {
      .file = std::move(shared->file), .start = mapping.data.get(), .sent_to = nullptr};
  return SharedRegion{mapping.bytes(), key, mapping.data};
}

void ShmDirect::free_shared(MemoryKey key) {
  const auto region = regions_.extract(key);
  if (const auto& peer = region.mapped().sent_to) peer->withdraw_region(region.mapped().number);
}

void ShmDirect::revoke(ExposedMemory exposed) {
  const Lease lease = exposed.peer->own_lease(exposed.lease);
  lease.revoke();
  if (!lease.is_in_use()) return exposed.peer->release_lease(exposed.lease);
  revoked_.push_back(std::move(exposed));
  reap_soon();
}

void ShmDirect::reap_soon() {
  next_reap_ = Time();
  reap_interval_ = std::chrono::microseconds(1);
}

void ShmDirect::reap(Time now) {
  std::erase_if(revoked_, [](const ExposedMemory& exposed) {
    if (exposed.peer->is_open() && exposed.peer->own_lease(exposed.lease).is_in_use()) return false;
    exposed.peer->release_lease(exposed.lease);
    return true;
  });
  if (std::erase_if(withdrawn_, std::mem_fn(&Invitation::try_close)) != 0) budget_.request_pass();
  reap_interval_ = std::min(reap_interval_ * 5 / 4, kLongestReapInterval);
  next_reap_ = revoked_.empty() && withdrawn_.empty() ? kNever : now + reap_interval_;
}

// The wait is bounded, since a receiver that was paused in mid-copy will see the revocation and
// discard what it read.
void ShmDirect::quiesce() {
  const auto give_up_at = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  const auto is_being_copied = [](const ExposedMemory& exposed) {
    return exposed.peer->is_open() &&
           exposed.peer->own_lease(exposed.lease).is_in(Lease::Use::kCopying);
  };
  do {
    std::erase_if(withdrawn_, std::mem_fn(&Invitation::try_close));
    std::erase_if(revoked_, std::not_fn(is_being_copied));
    if (withdrawn_.empty() && revoked_.empty()) return;
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < give_up_at);
  revoked_.clear();
  for (std::shared_ptr<Invitation>& invitation : std::exchange(withdrawn_, {}))
    close_in_background(std::move(invitation));
}

}  // namespace rpc::shm
