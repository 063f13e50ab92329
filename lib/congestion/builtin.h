// The controllers that ship with the library, and what their parameters have in common.
// They count time in microseconds and rates in Gbit/s, as their settings do.
#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <chrono>
#include <string_view>

#include "lib/base/text.h"
#include "librpc/congestion.h"

namespace rpc::detail {

namespace dcqcn {
CongestionAlgorithm algorithm();
}
namespace swift {
CongestionAlgorithm algorithm();
}
namespace timely {
CongestionAlgorithm algorithm();
}

constexpr SettingSpec real_setting(std::string_view name, std::string_view default_value,
                                   double min, double max, std::string_view help) {
  return {name, SettingType::kReal, default_value, help, min, max};
}

/// The error for a pair of settings whose first must be the smaller.
inline absl::Status out_of_order(const SettingSpec& low, double low_value, const SettingSpec& high,
                                 double high_value) {
  return absl::InvalidArgumentError(
      concat(low.name, " (", low_value, ") must be less than ", high.name, " (", high_value, ")"));
}

constexpr double to_us(Duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

constexpr Duration from_us(double time_us) {
  return std::chrono::round<Duration>(std::chrono::duration<double, std::micro>(time_us));
}

/// The rate at which a rate-based controller stops pacing.
constexpr double line_rate_gbps(const LinkInfo& link) { return link.gbps > 0 ? link.gbps : 100; }

/// The speed to which rate increments and the minimum rate are scaled. A link of unknown speed is
/// assumed to be slow.
constexpr double step_scale_gbps(const LinkInfo& link) { return link.gbps > 0 ? link.gbps : 1; }

/// Scales the time constants from the papers, which assume a NIC that sends many packets in 25 µs.
/// A slower link needs time for the 16 packets that one acknowledgement can release. A path with no
/// link speed is a software one, whose timing is coarser.
constexpr double time_scale(const LinkInfo& link) {
  constexpr double kLinkless = 8;
  constexpr double kBurstPackets = 16;
  constexpr double kPublishedBurstNs = 25'000;
  if (link.gbps <= 0) return kLinkless;
  const double burst_ns = kBurstPackets * link.max_datagram_bytes * 8 / link.gbps;
  return std::max(1.0, burst_ns / kPublishedBurstNs);
}

/// Whether a session has too little in flight to have caused the queue that it sees, as when it
/// sends only grants or a few small calls. Slowing it down would not drain the queue.
constexpr bool has_negligible_in_flight(const AckEvent& ack, std::uint32_t max_datagram_bytes) {
  return ack.acked_bytes + ack.bytes_in_flight < max_datagram_bytes / 2;
}

}  // namespace rpc::detail
