// The messages of a direct transfer. Neither names a host, since a queue pair may be connected only
// to the host in the session's route.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace rpc::verbs {

/// Distinguishes the queue pairs that one endpoint creates, since the device may reuse their
/// numbers. It counts up from a random start.
using Generation = std::uint64_t;

/// Whether one endpoint created `first` before `second`. After a restart they are far apart.
inline bool precedes(Generation first, Generation second) {
  return second - first - 1 < std::uint64_t{1} << 32;
}

/// The receiver's queue pair.
struct ReadRequest {
  Generation generation = 0;
  std::uint32_t qp_number = 0;
  /// The largest `ibv_mtu` that the receiver accepts.
  std::uint32_t mtu = 0;
};

/// The sender's queue pair. One `OfferedWindow` for each piece follows.
struct ReadOffer {
  /// The generation in the `ReadRequest` that this answers.
  Generation reader = 0;
  Generation generation = 0;
  /// Numbers the offers of this queue pair in order.
  std::uint64_t sequence = 0;
  std::uint32_t qp_number = 0;
  /// The PSN at which the receiver's first READ must start.
  std::uint32_t first_psn = 0;
  std::uint32_t mtu = 0;
  /// How many READs the sender serves at once.
  std::uint32_t max_reads = 0;
};

struct OfferedWindow {
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::uint32_t rkey = 0;
};

/// Queue pair numbers and PSNs have 24 bits.
inline constexpr std::uint32_t kMax24Bits = 0xffffff;

/// Numbers 0 and 1 belong to the subnet's management, and the last to multicast.
inline bool is_valid_qp_number(std::uint32_t number) { return number > 1 && number < kMax24Bits; }
inline bool is_valid_mtu(std::uint32_t mtu) { return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096; }

}  // namespace rpc::verbs
