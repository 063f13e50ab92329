#include "tests/scenarios/fault_log.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace rpc::test::scenarios {
namespace {

bool overlaps(const Fault& fault, Time from, Time until) {
  return fault.from <= until && from <= fault.until;
}

bool joins(const SessionEnd& session, std::string_view one, std::string_view other) {
  return (session.host == one && session.peer == other) ||
         (session.host == other && session.peer == one);
}

bool may_be_other_end(const SessionEnd& session, const SessionEnd& other) {
  if (session.host != other.peer || session.peer != other.host ||
      session.is_accepted == other.is_accepted) {
    return false;
  }
  return session.other_end == &other || session.is_anonymous || other.is_anonymous ||
         (session.other_end == nullptr && other.other_end == nullptr);
}

bool may_be_either_end(const SessionEnd& session, const SessionEnd& other) {
  return &session == &other || may_be_other_end(session, other) ||
         (session.is_anonymous && joins(session, other.host, other.peer));
}

/// Whether the fault keeps the session's packets from getting through.
bool disrupts(const Fault& fault, const SessionEnd& session) {
  switch (fault.kind) {
    case FaultKind::kPartition:
      return joins(session, fault.host, fault.peer);
    case FaultKind::kPause:
    case FaultKind::kSendsRefused:
      return fault.host == session.host || fault.host == session.peer;
    case FaultKind::kDown:
      return fault.host == session.peer;
    default:
      return fault.kind == FaultKind::kHeavyLoss;
  }
}

/// Time that several of the spans cover counts once.
Duration covered_time(std::vector<std::pair<Time, Time>> spans) {
  std::ranges::sort(spans);
  Duration total = {};
  Time reached = Time::min();
  for (const auto& [from, until] : spans) {
    if (until <= reached) continue;
    total += until - std::max(from, reached);
    reached = until;
  }
  return total;
}

}  // namespace

SessionEnd& FaultLog::add_session(SessionEnd session) {
  return sessions_.emplace_back(std::move(session));
}

void FaultLog::pair(SessionEnd& one, SessionEnd& other) {
  if (one.is_anonymous || other.is_anonymous) return;
  one.other_end = &other;
  other.other_end = &one;
}

void FaultLog::add(Fault fault) {
  // A host that pauses before it has noticed a device error notices it only afterwards.
  for (Fault& earlier : faults_) {
    if (fault.kind == FaultKind::kPause && earlier.kind == FaultKind::kDeviceError &&
        earlier.host == fault.host && earlier.until >= fault.from) {
      earlier.until = std::max(earlier.until, fault.until);
    }
  }
  faults_.push_back(std::move(fault));
}

void FaultLog::end(FaultKind kind, Time now, std::string_view host, std::string_view peer) {
  for (Fault& fault : faults_) {
    if (fault.kind == kind && fault.until > now && fault.host == host && fault.peer == peer) {
      fault.until = std::max(fault.from, now);
    }
  }
}

bool FaultLog::explains_session_end(const SessionEnd& session, Cause cause, Time now) const {
  const Time opened_at = earliest_opening(session);
  const auto on_either_host = [&](FaultKind kind) {
    return has_fault(kind, session.host, opened_at, now) ||
           has_fault(kind, session.peer, opened_at, now);
  };
  // A silence is reported within a second of the timeout, and sooner if the timeout is short.
  const Duration lateness = std::min<Duration>(peer_timeout_, std::chrono::seconds(1));
  const Time silent_since = std::max(opened_at, now - peer_timeout_ - lateness);

  switch (cause) {
    case Cause::kSessionClosed:
      return was_closed(session);
    case Cause::kShuttingDown:
      return on_either_host(FaultKind::kShutdown) || has_gone_down(session.host, opened_at);
    case Cause::kPeerUnreachable:
      // A peer that shuts down drops a handshake that is half done.
      return !session.has_connected &&
             (has_outage(session, opened_at, now, handshake_time_lost(session.peer, opened_at)) ||
              has_fault(FaultKind::kShutdown, session.peer, opened_at, now));
    case Cause::kPeerSilent:
      return has_outage(session, silent_since, now);
    case Cause::kPeerRestarted:
      // A peer does not report the end of a session that it never saw connect.
      return has_gone_down(session.peer, opened_at) || was_ended_by_peer(session, now) ||
             (session.other_end == nullptr && !session.is_accepted &&
              (has_fault(FaultKind::kShutdown, session.peer, opened_at, now) ||
               has_fault(FaultKind::kDeviceError, session.peer, opened_at, now) ||
               has_outage(session, opened_at, now)));
    case Cause::kTransportStalled:
      return has_fault(FaultKind::kSendsRefused, session.host, silent_since, now) &&
             has_outage(session, silent_since, now);
    case Cause::kTransportFailed:
      return has_fault(FaultKind::kDeviceError, session.host, opened_at, now);
    case Cause::kOverloaded:
      return !session.has_connected && on_either_host(FaultKind::kSessionLimit);
    default:
      return false;
  }
}

bool FaultLog::explains_refusal(const SessionEnd& session, Cause cause, Time now) const {
  // The end was judged when it was reported, and the session keeps its reason.
  if (session.ended_with != Cause::kNone) return cause == session.ended_with;
  return (cause == Cause::kOverloaded &&
          has_fault(FaultKind::kCallLimit, session.host, now, now)) ||
         explains_session_end(session, cause, now);
}

bool FaultLog::has_fault(FaultKind kind, std::string_view host, Time from, Time until) const {
  return std::ranges::any_of(faults_, [&](const Fault& fault) {
    return fault.kind == kind && fault.host == host && overlaps(fault, from, until);
  });
}

bool FaultLog::has_outage(const SessionEnd& session, Time from, Time until,
                          Duration lost_at_start) const {
  std::vector<std::pair<Time, Time>> spans{{from, from + lost_at_start}};
  bool is_only_loss = lost_at_start == Duration::zero();
  for (const Fault& fault : faults_) {
    if (!overlaps(fault, from, until) || !disrupts(fault, session)) continue;
    spans.emplace_back(std::max(fault.from, from), std::min(fault.until, until));
    is_only_loss = is_only_loss && fault.kind == FaultKind::kHeavyLoss;
  }
  return !is_only_loss && covered_time(std::move(spans)) >= least_outage_;
}

bool FaultLog::has_gone_down(std::string_view host, Time since) const {
  return std::ranges::any_of(faults_, [&](const Fault& fault) {
    return fault.kind == FaultKind::kDown && fault.host == host && fault.from >= since;
  });
}

// A restart or a device error undoes a handshake, so all the time before it is lost. The dialer has
// backed off meanwhile, and may take as long again to start over.
Duration FaultLog::handshake_time_lost(std::string_view host, Time opened_at) const {
  Duration lost = {};
  for (const Fault& fault : faults_) {
    const bool undoes = fault.kind == FaultKind::kDown || fault.kind == FaultKind::kDeviceError;
    if (undoes && fault.host == host && fault.until != kNever)
      lost = std::max(lost, 2 * (fault.until - opened_at));
  }
  return lost;
}

bool FaultLog::was_closed(const SessionEnd& session) const {
  return std::ranges::any_of(faults_, [&](const Fault& fault) {
    return fault.kind == FaultKind::kClose && may_be_either_end(session, *fault.session);
  });
}

bool FaultLog::was_ended_by_peer(const SessionEnd& session, Time now) const {
  return std::ranges::any_of(faults_, [&](const Fault& end) {
    if (end.kind != FaultKind::kSessionEnded || !may_be_other_end(session, *end.session)) {
      return false;
    }
    // A side that fails says so once at most. One that closes insists, unless it is cut off.
    return end.session->ended_with != Cause::kSessionClosed ||
           std::ranges::any_of(faults_, [&](const Fault& fault) {
             return overlaps(fault, end.from, now) && disrupts(fault, session);
           });
  });
}

// An accepted session is reported some time after its initiator opened it.
Time FaultLog::earliest_opening(const SessionEnd& session) const {
  Time earliest = session.opened_at;
  if (!session.is_accepted && !session.is_anonymous) return earliest;
  for (const SessionEnd& other : sessions_) {
    if (may_be_either_end(session, other)) earliest = std::min(earliest, other.opened_at);
  }
  return earliest;
}

}  // namespace rpc::test::scenarios
