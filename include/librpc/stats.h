// What an endpoint and its sessions count. Later releases append fields.
#pragma once

#include <absl/status/status.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "librpc/histogram.h"
#include "librpc/types.h"

namespace rpc {

/// Totals since the endpoint was created, and levels at the moment of the snapshot.
/// `counter_specs()` describes each one.
struct Counters {
  std::uint64_t calls_started = 0;
  std::uint64_t calls_succeeded = 0;
  std::uint64_t calls_failed = 0;
  std::uint64_t calls_refused = 0;
  std::uint64_t requests_handled = 0;
  std::uint64_t requests_refused = 0;
  std::uint64_t duplicate_requests = 0;

  std::uint64_t packets_sent = 0;
  std::uint64_t packets_received = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t ack_packets_sent = 0;
  std::uint64_t retransmissions = 0;
  std::uint64_t spurious_retransmissions = 0;
  std::uint64_t probes_sent = 0;
  std::uint64_t marked_packets = 0;
  std::uint64_t injected_drops = 0;

  std::uint64_t malformed_packets = 0;
  std::uint64_t stray_packets = 0;
  std::uint64_t duplicate_packets = 0;

  std::uint64_t sessions_connected = 0;
  std::uint64_t sessions_failed = 0;
  std::uint64_t sessions_closed = 0;
  std::uint64_t sessions_refused = 0;

  std::uint64_t messages_delayed = 0;
  std::uint64_t messages_evicted = 0;
  std::uint64_t congestion_events = 0;
  std::uint64_t rate_limited_ns = 0;
  std::uint64_t window_limited_ns = 0;
  std::uint64_t grant_limited_ns = 0;
  std::uint64_t slot_waits = 0;

  std::uint64_t polls = 0;
  std::uint64_t busy_polls = 0;
  std::uint64_t busy_ns = 0;
  std::uint64_t sleeps = 0;
  std::uint64_t transport_full = 0;

  std::uint64_t receive_overruns = 0;
  std::uint64_t receive_errors = 0;
  std::uint64_t send_drops = 0;
  std::uint64_t zero_copy_sends = 0;

  std::uint64_t open_sessions = 0;
  std::uint64_t pending_calls = 0;
  std::uint64_t pending_requests = 0;
  std::uint64_t buffers_in_use = 0;
  std::uint64_t pool_bytes = 0;
  std::uint64_t pool_hugepage_bytes = 0;
  std::uint64_t receive_budget_used_bytes = 0;

  std::uint64_t unauthenticated_packets = 0;

  std::uint64_t declined_packets = 0;
  std::uint64_t requests_held_back = 0;
  std::uint64_t requests_queued = 0;
  std::uint64_t requests_shed = 0;
  std::uint64_t calls_shed = 0;

  std::uint64_t calls_retried = 0;
  std::uint64_t calls_hedged = 0;
  std::uint64_t retries_denied = 0;

  std::uint64_t direct_transfers = 0;
  std::uint64_t direct_bytes = 0;
  std::uint64_t direct_fallbacks = 0;
  std::uint64_t bodies_borrowed = 0;
  std::uint64_t stream_credit_waits = 0;
  std::uint64_t cooperative_copy_bytes = 0;
};

/// Describes one field of `Counters`. The strings are static.
struct CounterSpec {
  std::string_view name;
  std::uint64_t Counters::* field;
  std::string_view help;
  /// A level is a gauge, which goes up and down. Every other counter only grows.
  bool is_level = false;
};

/// Describes every field of `Counters`, so that code can list the counters without naming them.
LIBRPC_API std::span<const CounterSpec> counter_specs();

/// How the calls to one method have ended.
struct Outcomes {
  using Counts = std::array<std::uint64_t, 17>;

  std::uint64_t count(absl::StatusCode code) const {
    return counts.at(static_cast<std::size_t>(code));
  }

  /// Indexed by `absl::StatusCode`. A code that Abseil does not define counts as UNKNOWN.
  Counts counts{};
  Histogram latency;
};

struct MethodStats {
  MethodId id = 0;
  /// Empty unless the method was given a name.
  std::string name = {};
  /// The calls that this endpoint made. Latency is sampled for one successful call in 64.
  Outcomes calls = {};
  /// The requests that this endpoint served or refused. A request whose caller gave up counts as
  /// CANCELLED or DEADLINE_EXCEEDED. Latency runs from when the loop dispatches a request until it
  /// is answered. For a handler that answers within 2 µs, one measurement stands for up to 128
  /// requests.
  Outcomes requests = {};
};

/// A snapshot of one endpoint, or of several together.
struct LIBRPC_API EndpointStats {
  /// Adds the statistics of another endpoint to these.
  void merge(const EndpointStats& other);

  Counters counters;
  /// From the start of a call to its response, for one successful call in 64.
  Histogram call_latency;
  /// Packet round trips, less the time spent in either host.
  Histogram rtt;
  /// Each method that has been served or called, in the order of their ids.
  std::vector<MethodStats> methods = {};
};

/// A snapshot of this side of one session.
struct SessionStats {
  /// The datagram and message limits agreed with the peer; 0 until connected.
  std::uint32_t max_datagram_bytes = 0;
  std::uint32_t max_message_bytes = 0;
  /// How many calls can be in flight at once. Further calls wait at the caller.
  std::uint32_t slots = 0;
  /// The peer's flow-control window.
  std::uint32_t max_window_bytes = 0;

  std::string cc;
  /// The window in force: the smaller of the controller's and the peer's.
  std::uint32_t window_bytes = 0;
  /// The pacing rate in force, from the controller or the rate limit; 0 when unpaced.
  double rate_gbps = 0;
  std::uint32_t bytes_in_flight = 0;
  /// Round-trip times of the network alone, without the time spent in either host.
  Duration smoothed_rtt{};
  Duration min_rtt{};

  /// How long data was ready but held back, by each cause.
  Duration rate_limited{};
  Duration window_limited{};
  Duration grant_limited{};

  std::uint64_t bytes_sent = 0;
  std::uint64_t retransmissions = 0;
};

}  // namespace rpc
