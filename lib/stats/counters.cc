#include <array>

#include "librpc/stats.h"

namespace rpc {
namespace {

constexpr bool kLevel = true;

constexpr auto kCounterSpecs = std::to_array<CounterSpec>({
    {"calls_started", &Counters::calls_started, "Calls accepted"},
    {"calls_succeeded", &Counters::calls_succeeded, "Calls that got a response"},
    {"calls_failed", &Counters::calls_failed, "Accepted calls that ended with an error"},
    {"calls_refused", &Counters::calls_refused, "Calls refused at once"},
    {"requests_handled", &Counters::requests_handled, "Requests passed to a handler"},
    {"requests_refused", &Counters::requests_refused,
     "Requests answered with an error before any handler ran"},
    {"duplicate_requests", &Counters::duplicate_requests,
     "Repeated requests that were not run again"},
    {"packets_sent", &Counters::packets_sent, "Datagrams that the transport took"},
    {"packets_received", &Counters::packets_received, "Datagrams received"},
    {"bytes_sent", &Counters::bytes_sent, "Bytes of the datagrams sent"},
    {"bytes_received", &Counters::bytes_received, "Bytes of the datagrams received"},
    {"ack_packets_sent", &Counters::ack_packets_sent,
     "Datagrams that held only an acknowledgement"},
    {"retransmissions", &Counters::retransmissions,
     "Packets found lost, whose contents were sent again"},
    {"spurious_retransmissions", &Counters::spurious_retransmissions,
     "Packets found lost that had only been late"},
    {"probes_sent", &Counters::probes_sent, "Probes sent because an acknowledgement was overdue"},
    {"marked_packets", &Counters::marked_packets, "Packets received with an ECN CE mark"},
    {"injected_drops", &Counters::injected_drops, "Datagrams discarded because of drop_prob"},
    {"malformed_packets", &Counters::malformed_packets,
     "Datagrams dropped because they broke the wire format or the protocol"},
    {"stray_packets", &Counters::stray_packets,
     "Datagrams dropped because they matched no session or handshake"},
    {"unauthenticated_packets", &Counters::unauthenticated_packets,
     "Datagrams dropped because they were forged or damaged, as their tag showed"},
    {"duplicate_packets", &Counters::duplicate_packets,
     "Datagrams dropped as repeats or as too late"},
    {"sessions_connected", &Counters::sessions_connected,
     "Sessions that connected, made here or accepted"},
    {"sessions_failed", &Counters::sessions_failed, "Sessions that failed"},
    {"sessions_closed", &Counters::sessions_closed, "Sessions that closed in order"},
    {"sessions_refused", &Counters::sessions_refused, "Handshakes of peers that were turned down"},
    {"messages_delayed", &Counters::messages_delayed,
     "Large messages that had to wait for the receive budget"},
    {"messages_evicted", &Counters::messages_evicted,
     "Stalled large messages that gave their budget to waiting ones"},
    {"congestion_events", &Counters::congestion_events, "Calls into congestion controllers"},
    {"rate_limited_ns", &Counters::rate_limited_ns, "Time that sessions waited for pacing, summed"},
    {"window_limited_ns", &Counters::window_limited_ns,
     "Time that sessions waited for a window, summed"},
    {"grant_limited_ns", &Counters::grant_limited_ns,
     "Time that sessions waited for grants, summed"},
    {"slot_waits", &Counters::slot_waits, "Calls that waited for a slot of their session"},
    {"polls", &Counters::polls, "Passes of the event loop"},
    {"busy_polls", &Counters::busy_polls, "Passes that found work"},
    {"busy_ns", &Counters::busy_ns, "Time spent in passes that found work"},
    {"sleeps", &Counters::sleeps, "Times that the thread slept"},
    {"transport_full", &Counters::transport_full,
     "Times that the transport took fewer packets than it was offered"},
    {"receive_overruns", &Counters::receive_overruns,
     "Datagrams lost because the receive queue was full"},
    {"receive_errors", &Counters::receive_errors,
     "Datagrams that the transport discarded on arrival"},
    {"send_drops", &Counters::send_drops, "Datagrams that the transport took and then discarded"},
    {"zero_copy_sends", &Counters::zero_copy_sends, "Datagrams sent straight from a msgbuf"},
    {"open_sessions", &Counters::open_sessions,
     "Sessions that are connecting, connected or closing", kLevel},
    {"pending_calls", &Counters::pending_calls,
     "Calls that have not ended, or whose cancellation is unconfirmed", kLevel},
    {"pending_requests", &Counters::pending_requests, "Requests that handlers have not answered",
     kLevel},
    {"buffers_in_use", &Counters::buffers_in_use, "Buffers out of the pool", kLevel},
    {"pool_bytes", &Counters::pool_bytes, "Memory that the pool has mapped", kLevel},
    {"pool_hugepage_bytes", &Counters::pool_hugepage_bytes, "The part of it on reserved hugepages",
     kLevel},
    {"receive_budget_used_bytes", &Counters::receive_budget_used_bytes,
     "The size of the large messages being received", kLevel},
});
static_assert(kCounterSpecs.size() * sizeof(std::uint64_t) == sizeof(Counters),
              "every counter needs a row");

}  // namespace

std::span<const CounterSpec> counter_specs() { return kCounterSpecs; }

}  // namespace rpc
