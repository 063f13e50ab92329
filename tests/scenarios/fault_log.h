// What was done to each host and session, and which failures that explains by docs/failures.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "librpc/status.h"
#include "librpc/types.h"

namespace rpc::test::scenarios {

/// One side of a session. Hosts are named by their addresses.
struct SessionEnd {
  std::string host;
  std::string peer;
  bool is_accepted = false;
  /// Its handles were dropped, so it may be any of the sessions between the two hosts.
  bool is_anonymous = false;
  Time opened_at = {};
  /// Stays false if the handles are dropped first.
  bool has_connected = false;
  /// The API does not pair the two sides, so this is null until a request has crossed.
  const SessionEnd* other_end = nullptr;
  Cause ended_with = Cause::kNone;
};

enum class FaultKind : std::uint8_t {
  // Outages, which cut a host off for as long as they last.
  kPartition,
  kPause,
  kSendsRefused,
  kDown,

  /// Affects every host. It explains nothing alone, but can prolong an outage or lose a notice.
  kHeavyLoss,
  /// `Endpoint::shutdown` or the endpoint's destruction, which tell the peers.
  kShutdown,
  kDeviceError,

  // These name one side of a session.
  kClose,
  kSessionEnded,

  /// The host is at `max_pending_calls`.
  kCallLimit,
  /// The host has a low `max_sessions`. The API does not show how many are in use.
  kSessionLimit,
};

struct Fault {
  FaultKind kind = FaultKind::kPartition;
  std::string host = {};
  /// For a partition, the host that cannot be reached.
  std::string peer = {};
  const SessionEnd* session = nullptr;
  Time from = {};
  Time until = kNever;
};

class FaultLog {
 public:
  /// Outages explain no failure unless they add up to `least_outage`.
  FaultLog(Duration peer_timeout, Duration least_outage)
      : peer_timeout_(peer_timeout), least_outage_(least_outage) {}

  /// The result lasts as long as the log.
  SessionEnd& add_session(SessionEnd session);
  std::size_t session_count() const { return sessions_.size(); }
  static void pair(SessionEnd& one, SessionEnd& other);

  void add(Fault fault);
  /// Ends the faults of this kind, host and peer that still last.
  void end(FaultKind kind, Time now, std::string_view host = {}, std::string_view peer = {});

  bool explains_session_end(const SessionEnd& session, Cause cause, Time now) const;
  bool explains_refusal(const SessionEnd& session, Cause cause, Time now) const;

  bool has_fault(FaultKind kind, std::string_view host, Time from, Time until) const;

 private:
  bool has_outage(const SessionEnd& session, Time from, Time until,
                  Duration lost_at_start = {}) const;
  bool has_gone_down(std::string_view host, Time since) const;
  Duration handshake_time_lost(std::string_view host, Time opened_at) const;
  bool was_closed(const SessionEnd& session) const;
  bool was_ended_by_peer(const SessionEnd& session, Time now) const;
  Time earliest_opening(const SessionEnd& session) const;

  Duration peer_timeout_;
  Duration least_outage_;
  std::deque<SessionEnd> sessions_;
  std::vector<Fault> faults_;
};

}  // namespace rpc::test::scenarios
