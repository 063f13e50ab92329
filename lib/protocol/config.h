// The settings that the protocol runs with.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/protocol/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// lib/settings/core_settings.h describes them.
struct Config {
  wire::Limits limits;
  std::uint32_t max_frames_per_packet = 1;
  Duration peer_timeout{};
  Duration idle_timeout{};
  Duration min_probe_timeout{};
  /// The longest wait between probes of a session with calls under way.
  Duration busy_probe_interval{};
  Duration stall_eviction{};
  std::size_t receive_budget_bytes = 0;
  std::size_t max_sessions = 0;
  std::size_t max_pending_calls = 0;
  std::size_t max_pending_requests = 0;
  std::size_t max_inbound_slots = 0;
  double drop_probability = 0;
  std::uint64_t seed = 0;

  double link_gbps = 0;
  std::uint32_t wire_overhead_bytes = 0;
  std::uint32_t tx_batch_packets = 0;
};

constexpr std::size_t kLargestMessageBytes = std::size_t{1} << 30;

/// More would save little, and would keep the peer from starting on the first while the last are
/// being written.
constexpr std::uint32_t kMaxFramesPerPacket = 32;

/// The longest that an acknowledgement waits when nobody asked for it.
constexpr Duration kLazyAckDelay = std::chrono::milliseconds(20);

/// The same for a single packet, whose loss its receiver would notice by itself. A session that
/// calls more often than this sends no packet just to acknowledge.
constexpr Duration kLoneAckDelay = std::chrono::milliseconds(200);

/// How long a session is quiet before it frees its queues.
constexpr Duration kTrimDelay = std::chrono::seconds(1);

/// The most packets that a session may have in flight. It keeps distances within the header's
/// 16 bits, with room for probes and for packets that are remembered after being lost.
constexpr std::uint32_t kMaxWindowPackets = 16384;

}  // namespace rpc::detail
