// How a Connection opens and ends.
#include "lib/call/connection.h"

#include <algorithm>
#include <bit>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/call/frame_writer.h"

namespace rpc::detail {
namespace {

/// Whether a session that ends with this cause counts as closed, rather than failed.
constexpr bool is_orderly(Cause cause) {
  return cause == Cause::kSessionClosed || cause == Cause::kShuttingDown;
}

}  // namespace

SessionState Connection::state() const {
  if (has_ended()) {
    return is_orderly(cause_of(status_)) ? SessionState::kClosed : SessionState::kFailed;
  }
  if (!status_.ok()) return SessionState::kClosing;
  return link_.state() == Link::State::kOpen ? SessionState::kConnected : SessionState::kConnecting;
}

std::string Connection::peer_name() const {
  return link_.dialer() != nullptr ? link_.dialer()->address() : context_.observer.peer_name(*this);
}

wire::CallLimits Connection::agreed_limits() const {
  const wire::CallLimits peer = peer_limits(link_);
  const wire::CallLimits& own = context_.config.limits;
  return {.max_message_bytes = std::min(peer.max_message_bytes, own.max_message_bytes),
          .last_slot = std::min(peer.last_slot, own.last_slot)};
}

SessionStats Connection::stats() const {
  SessionStats stats = link_.stats();
  if (stats.max_datagram_bytes == 0) return stats;
  stats.max_message_bytes = max_message_bytes();
  stats.slots = agreed_limits().slots();
  return stats;
}

void Connection::on_open() {
  const wire::CallLimits limits = agreed_limits();
  // A well-behaved peer can cause two packets to be queued for each slot and direction: a message,
  // and a Cancel, Release or grant. A whole window may also be queued for retransmission.
  constexpr std::uint32_t kPacketsPerSlot = 4;
  constexpr std::uint32_t kOtherPackets = 64 + StreamQueue::kMaxPacketsAtOnce;
  link_.set_queue_limit(kPacketsPerSlot * limits.slots() + link_.window_packets() + kOtherPackets);
  callee_.open(limits);
  caller_.open(limits);
  if (closing_ != Cause::kNone) write_frame(link_, wire::FrameType::kDrain, {}, {}, closing_);
  if (context_.is_draining) send_go_away();
  if (!link_.is_initiator()) ++context_.counters.open_sessions;
  ++context_.counters.sessions_connected;
  context_.observer.on_state_change(*this);
}

void Connection::on_idle() {
  caller_.trim();
  transfers_.trim();
}

void Connection::on_peer_silent() {
  const LinkContext& links = link_.context();
  if (links.tx.is_stalled(context_.clock.now())) {
    return abort(make_status(
        Cause::kTransportStalled,
        concat("cannot reach ", peer_name(), ": the local transport accepts no packets")));
  }
  const Duration limit = is_busy() ? links.config.peer_timeout : links.config.idle_timeout;
  abort(make_status(Cause::kPeerSilent,
                    concat(peer_name(), " has not answered for ",
                           std::chrono::duration_cast<std::chrono::milliseconds>(limit).count(),
                           is_busy() ? " ms (peer_timeout_ms)" : " ms (idle_timeout_ms)")));
}

void Connection::on_peer_gone() {
  on_peer_lost(Cause::kPeerSilent, " has gone: its process ended, or closed its endpoint");
}

void Connection::on_peer_reset() {
  on_peer_lost(Cause::kPeerRestarted,
               " no longer knows the session: it restarted, or gave up on it");
}

void Connection::on_peer_lost(Cause cause, std::string_view how) {
  // After a Drain, this only means that the peer's Close packets were all lost.
  const bool was_closing = !status_.ok() && caller_.is_idle();
  end(was_closing ? status_ : make_status(cause, concat(peer_name(), how)),
      Link::CloseMode::kSilent);
}

void Connection::on_stalled() {
  const Duration limit = link_.context().config.stall_timeout();
  abort(make_status(Cause::kPeerSilent,
                    concat(peer_name(), " answers probes, but no data has reached it for ",
                           std::chrono::duration_cast<std::chrono::milliseconds>(limit).count(),
                           " ms (four times peer_timeout_ms)")));
}

void Connection::send_go_away() {
  if (link_.state() != Link::State::kOpen || link_.is_initiator()) return;
  write_frame(link_, wire::FrameType::kGoAway, {});
}

void Connection::close(Cause cause) {
  if (has_ended() || closing_ != Cause::kNone) return;
  closing_ = cause;
  needs_slow_path_ = true;
  if (status_.ok()) {
    status_ = make_status(cause, cause == Cause::kShuttingDown
                                     ? "this endpoint is shutting down"
                                     : concat("the session with ", peer_name(), " was closed"));
  }
  if (link_.state() == Link::State::kHalfOpen) return end(status_, Link::CloseMode::kClean);
  if (link_.state() == Link::State::kOpen)
    write_frame(link_, wire::FrameType::kDrain, {}, {}, cause);
  link_.transmit_after_each_event();
  context_.observer.on_state_change(*this);
}

void Connection::on_drain(Cause cause) {
  if (!status_.ok()) return;
  status_ = cause == Cause::kShuttingDown
                ? make_status(cause, concat(peer_name(), " is shutting down"))
                : make_status(Cause::kSessionClosed, concat(peer_name(), " closed the session"));
  context_.observer.on_state_change(*this);
}

void Connection::queue(StreamFlow& stream) {
  transfers_.streams(link_, context_).add(stream);
  needs_slow_path_ = true;
  link_.make_ready();
}

void Connection::transmit_slow_path() {
  StreamQueue* streams = transfers_.ready_streams();
  if (streams != nullptr && streams->may_fill(link_)) streams->fill(link_);
  link_.transmit();
  // If the link is blocked, the event that unblocks it will schedule it again.
  streams = transfers_.ready_streams();
  if (streams != nullptr && streams->may_fill(link_)) link_.make_ready();
  needs_slow_path_ = streams != nullptr || closing_ != Cause::kNone;
  if (closing_ != Cause::kNone) end_if_drained();
}

void Connection::end_if_drained() {
  if (!is_live() || has_calls()) return;
  if (!link_.is_settled()) return link_.request_immediate_ack();
  end(status_, Link::CloseMode::kClean);
}

void Connection::on_peer_closed(Cause cause, bool is_clean, DeliveryBound reach) {
  if (!is_orderly(cause)) {
    return end(make_status(cause == Cause::kOverloaded ? cause : Cause::kPeerRestarted,
                           concat(peer_name(), " ended the session (", to_string(cause), ")")),
               Link::CloseMode::kSilent, reach);
  }
  if (is_live()) on_drain(cause);
  // A clean Close means that every request that ran was answered, so the others did not run.
  if (is_clean || caller_.is_idle())
    return end(status_, Link::CloseMode::kSilent, DeliveryBound{0, 0});
  end(make_status(Cause::kShuttingDown, concat(peer_name(), " shut down")),
      Link::CloseMode::kSilent, reach);
}

void Connection::on_flooded() {
  abort(make_status(Cause::kOverloaded, concat("the session with ", peer_name(),
                                               " was sent calls whose answers it did not take")));
}

void Connection::abort(const absl::Status& status) {
  if (!has_ended()) end(status, Link::CloseMode::kOnce);
}

void Connection::end(const absl::Status& status, Link::CloseMode mode, DeliveryBound reach) {
  const bool was_live = is_live();
  status_ = status;
  link_.close(cause_of(status_), mode);
  caller_.fail_all(status_, reach);
  callee_.clear(status_);
  if (!was_live) return;
  Counters& counters = context_.counters;
  --counters.open_sessions;
  ++(state() == SessionState::kClosed ? counters.sessions_closed : counters.sessions_failed);
  context_.observer.on_state_change(*this);
}

}  // namespace rpc::detail
