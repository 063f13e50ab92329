// The settings that links run with.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "lib/packet/security_policy.h"
#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// lib/settings/core_settings.h describes the settings behind these fields.
struct LinkConfig {
  /// How long a link may lose all its data, while its probes are answered.
  Duration stall_timeout() const { return 4 * peer_timeout; }

  wire::Limits limits;
  wire::Parameters parameters{};
  /// Writes are coalesced into datagrams of up to this size. With 0, each write has its own.
  std::uint32_t packing_bytes = 0;
  Duration peer_timeout{};
  Duration idle_timeout{};
  Duration min_probe_timeout{};
  /// The longest wait between probes of a link whose owner is busy.
  Duration busy_probe_interval{};
  /// The smaller of `kMaxAckDelay` and `busy_probe_interval`, so that one timer serves both.
  Duration ack_delay{};
  std::size_t max_links = 0;
  std::size_t max_peer_backlog_bytes = std::numeric_limits<std::size_t>::max();
  double drop_probability = 0;
  std::uint64_t seed = 0;
  SecurityPolicy security = {};
};

/// The longest delay of an acknowledgement that was not requested. A link that sends more often
/// than this always piggybacks it on data.
constexpr Duration kMaxAckDelay = std::chrono::milliseconds(200);

/// How long a link is quiet before it frees its buffers.
constexpr Duration kTrimDelay = std::chrono::seconds(1);

/// The most packets that a link may have in flight. It keeps the tracked packet numbers within the
/// header's 16-bit `oldest_bits`, with room for probes and for lost packets that are still tracked.
constexpr std::uint32_t kMaxWindowPackets = 16384;

}  // namespace rpc::detail
