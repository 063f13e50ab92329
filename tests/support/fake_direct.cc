#include "tests/support/fake_direct.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <string_view>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/time/arithmetic.h"

namespace rpc::test {
namespace {

std::size_t hash_of(std::span<const MemoryPiece> pieces) {
  std::size_t hash = 0;
  for (const MemoryPiece& piece : pieces)
    hash += std::hash<std::string_view>()(as_text(piece.bytes));
  return hash;
}

/// What one endpoint has under way.
struct Device {
  struct Revocation {
    FakeFabric::Offer offer;
    BodyHold hold;
    std::size_t hash;
  };

  /// When an operation that starts now will end.
  Time start_operation() { return *completions.insert(clock.now() + fabric.delay()); }

  void finish_revocations(Time now) {
    while (!revocations.empty() && revocations.begin()->first <= now) {
      const Revocation& due = revocations.begin()->second;
      fabric.has_exposure_changed |=
          hash_of(fabric.exposed.extract(due.offer).mapped()) != due.hash;
      revocations.erase(revocations.begin());
    }
  }

  FakeFabric& fabric;
  VirtualClock& clock;
  std::multiset<Time> completions = {};
  std::multimap<Time, Revocation> revocations = {};
};

class FakeExposure final : public Exposure {
 public:
  FakeExposure(Device& device, std::span<const MemoryPiece> pieces, BodyHold hold)
      : device_(device), pieces_(pieces.size()), hold_(std::move(hold)), hash_(hash_of(pieces)) {
    device.fabric.exposed[offer_].assign(pieces.begin(), pieces.end());
  }
  ~FakeExposure() override {
    device_.revocations.emplace(device_.start_operation(),
                                Device::Revocation{offer_, std::move(hold_), hash_});
  }

  DirectState advance(Time now) override {
    if (now < ready_at_) return DirectState::kPending;
    return device_.fabric.fails(DirectFault::kExposureFails) ? DirectState::kFailed
                                                             : DirectState::kDone;
  }
  std::size_t pieces() const override { return pieces_; }
  Bytes offer() const override { return detail::bytes_of(offer_); }

 private:
  Device& device_;
  std::size_t pieces_;
  BodyHold hold_;
  std::size_t hash_;
  FakeFabric::Offer offer_ = ++device_.fabric.last_offer;
  Time ready_at_ = device_.start_operation();
};

class FakeRead final : public DirectRead {
 public:
  explicit FakeRead(Device& device) : device_(device) {}

  Bytes request() const override { return as_bytes("pull"); }

  void start(Bytes offer, std::span<const MemoryPiece> destination, Time /*now*/) override {
    offer_ = offer.size() == sizeof(offer_) ? detail::load<FakeFabric::Offer>(offer.data()) : 0;
    destination_.assign(destination.begin(), destination.end());
    done_at_ = device_.start_operation();
  }

  DirectState advance(Time now) override {
    for (const MemoryPiece& piece : destination_) piece.bytes.back() = std::byte{0x66};
    if (now < done_at_) return DirectState::kPending;
    const auto source = device_.fabric.exposed.find(offer_);
    if (source == device_.fabric.exposed.end() || device_.fabric.fails(DirectFault::kReadFails)) {
      return DirectState::kFailed;
    }
    return copy_from(source->second) ? DirectState::kDone : DirectState::kFailed;
  }

 private:
  bool copy_from(std::vector<MemoryPiece> source) {
    auto from = source.begin();
    for (MemoryPiece to : destination_) {
      while (!to.bytes.empty()) {
        if (from == source.end()) return false;
        const std::size_t size = std::min(to.bytes.size(), from->bytes.size());
        std::memcpy(to.bytes.data(), from->bytes.data(), size);
        to.bytes = to.bytes.subspan(size);
        from->bytes = from->bytes.subspan(size);
        if (from->bytes.empty()) ++from;
      }
    }
    return true;
  }

  Device& device_;
  FakeFabric::Offer offer_ = 0;
  std::vector<MemoryPiece> destination_;
  Time done_at_;
};

class FakeDirectTransport final : public Transport, public DirectTransfers {
 public:
  FakeDirectTransport(FakeFabric& fabric, std::unique_ptr<Transport> datagrams)
      : datagrams_(std::move(datagrams)), device_{fabric, *datagrams_->virtual_clock()} {}

  bool suits(const Route& /*route*/, std::span<const MemoryPiece> /*pieces*/, std::size_t size,
             bool /*is_body*/) override {
    return size >= device_.fabric.min_bytes;
  }

  std::unique_ptr<DirectRead> prepare_read(const Route& /*route*/, Time /*now*/) override {
    if (device_.fabric.fails(DirectFault::kCannotRead)) return nullptr;
    return std::make_unique<FakeRead>(device_);
  }

  std::unique_ptr<Exposure> expose(const Route& /*route*/, Bytes request,
                                   std::span<const MemoryPiece> pieces, BodyHold hold,
                                   std::size_t /*max_offer_bytes*/, Time /*now*/) override {
    if (as_text(request) != "pull" || device_.fabric.fails(DirectFault::kCannotExpose)) {
      return nullptr;
    }
    const std::size_t count = std::min(pieces.size(), device_.fabric.pieces_per_step);
    return std::make_unique<FakeExposure>(device_, pieces.first(count), std::move(hold));
  }

  Burst receive(Time now) override {
    if (datagrams_->has_fault()) report_fault(datagrams_->take_fault());
    std::multiset<Time>& completions = device_.completions;
    if (!completions.empty() && *completions.begin() <= now) report_progress();
    completions.erase(completions.begin(), completions.upper_bound(now));
    device_.finish_revocations(now);
    return datagrams_->receive(now);
  }

  Duration prepare_to_wait(Time now) override {
    const Time next = device_.completions.empty() ? kNever : *device_.completions.begin();
    return std::min(datagrams_->prepare_to_wait(now), detail::until(next, now));
  }

  void quiesce() override {
    device_.finish_revocations(kNever);
    datagrams_->quiesce();
  }

  DirectTransfers* direct_transfers() override { return this; }

  // The rest is passed on.

  const TransportInfo& info() const override { return datagrams_->info(); }
  std::size_t send(std::span<const TxPacket> packets, Time now) override {
    return datagrams_->send(packets, now);
  }
  Route route_of(const RxPacket& packet) override { return datagrams_->route_of(packet); }
  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override {
    return datagrams_->resolve(address, now);
  }
  std::string describe(const Route& route) const override { return datagrams_->describe(route); }
  bool is_on_this_host(const Route& route, Time now) override {
    return datagrams_->is_on_this_host(route, now);
  }
  std::optional<MemoryKey> register_memory(std::span<std::byte> region) override {
    return datagrams_->register_memory(region);
  }
  TransportCounters counters() const override { return datagrams_->counters(); }
  VirtualClock* virtual_clock() override { return &device_.clock; }

 private:
  std::unique_ptr<Transport> datagrams_;
  Device device_;
};

}  // namespace

std::unique_ptr<Transport> FakeFabric::wrap(std::unique_ptr<Transport> datagrams) {
  return std::make_unique<FakeDirectTransport>(*this, std::move(datagrams));
}

}  // namespace rpc::test
