// Direct transfers for simulated endpoints, which a test can make slow, stepwise or faulty.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "librpc/direct_transfer.h"

namespace rpc::test {

/// The points at which a transfer can go wrong.
enum class DirectFault : std::uint8_t {
  kCannotRead,
  kCannotExpose,
  kExposureFails,
  kReadFails,
};

/// What the transports that can read each other's memory share. It must outlive them.
struct FakeFabric {
  /// Adds direct transfers to a transport that has a virtual clock. As a device may, a read writes
  /// junk to its destination until it is done, and an exposure is revoked only after a delay.
  std::unique_ptr<Transport> wrap(std::unique_ptr<Transport> datagrams);

  std::size_t min_bytes = 1000;
  std::size_t pieces_per_step = 4;
  /// How long each exposure, read and revocation takes.
  std::function<Duration()> delay = [] { return Duration::zero(); };
  /// It is asked each time that a transfer reaches such a point.
  std::function<bool(DirectFault)> fails = [](DirectFault) { return false; };

  /// An offer is the number under which its pieces are listed here.
  using Offer = std::uint64_t;
  std::map<Offer, std::vector<MemoryPiece>> exposed = {};
  Offer last_offer = 0;
  /// Whether memory was ever written to, or released, while a peer could still read it.
  bool has_exposure_changed = false;
};

}  // namespace rpc::test
