// How a Link shares the endpoint's turns to send, and the path, with the other links to its peer.
#include <utility>

#include "lib/base/text.h"
#include "lib/packet/link.h"

namespace rpc::detail {

void Link::join_peer(const Route& route) {
  const bool was_ready = ListNode<ReadyTag>::is_linked();
  leave_ready_queue();
  peer_ = &context_.peers.add_link(route, peer_at(route));
  if (was_ready) make_ready();
}

void Link::leave_peer() {
  leave_ready_queue();
  release_shares();
  // The shared window does not apply to a peer's only link, so the remaining link stops waiting.
  if (peer_->links == 2 && !peer_->awaiting_window.empty()) {
    peer_->awaiting_window.pop_front().make_ready();
  }
  context_.peers.remove_link(*peer_);
}

void Link::release_shares() {
  ListNode<SharedWindowTag>::unlink();
  set_window_cost(0);
  set_backlog(0);
}

[[gnu::flatten, gnu::noinline]] void Link::transmit_with_shared_window() {
  const SharedWindow& window = peer_->window;
  // A single packet may be sent whenever the shared window has any room.
  if (rarely(has_several_packets()) || rarely(!window.has_room()) ||
      rarely(!peer_->awaiting_window.empty()) ||
      rarely(window.is_congested(context_.clock.now()))) {
    return transmit_within_share();
  }
  take_turn();
  if (usually(state_ == State::kOpen)) set_window_cost(cost_in_flight());
}

[[gnu::flatten, gnu::noinline]] void Link::transmit_within_share() {
  SharedWindow& window = peer_->window;
  List<Link, SharedWindowTag>& waiting = peer_->awaiting_window;
  const bool has_turn = window.has_room() && (waiting.empty() || &waiting.front() == this);
  // A link that holds part of the window may always probe, or it could never detect its losses.
  const bool probe_waits = !has_turn && window_cost_ == 0 && std::exchange(wants_probe_, false);
  // A reply that requests no acknowledgement escapes the shared window, so under congestion every
  // reply requests one.
  if (rarely(window.is_congested(context_.clock.now()))) received_.forget_request();

  control_.cap_window(has_turn ? sent_.bytes_in_flight() + window.room() : 0);
  take_turn();
  const bool data_waits =
      control_.blocker() == Blocker::kWindow && control_.is_capped() && !sent_.is_window_full();
  control_.uncap_window();
  if (rarely(state_ != State::kOpen)) return;

  if (has_turn && control_.blocker() == Blocker::kWindow && has_several_packets()) {
    window.follow(control_.window_bytes(), context_.clock.now());
  }
  wants_probe_ |= probe_waits;
  if (has_turn) ListNode<SharedWindowTag>::unlink();
  if ((data_waits || probe_waits) && !awaits_shared_window()) waiting.push_back(*this);
  set_window_cost(cost_in_flight());
}

// Packets count only while an acknowledgement is requested, since it may otherwise be long delayed.
std::uint32_t Link::cost_in_flight() const {
  if (!sent_.awaits_ack()) return 0;
  return peer_->window.cost_of(sent_.bytes_in_flight(), sent_.packets_in_flight());
}

void Link::set_window_cost(std::uint32_t cost) {
  peer_->window.update(std::exchange(window_cost_, cost), cost);
  if (rarely(!peer_->awaiting_window.empty()) && peer_->window.has_room()) {
    peer_->awaiting_window.front().make_ready();
  }
}

[[gnu::flatten, gnu::noinline]] void Link::share_ack(SentPackets::Acked acked, Time now) {
  peer_->heard_at = now;
  if (rarely(!peer_->awaiting_window.empty())) {
    peer_->window.grow(peer_->window.cost_of(acked.bytes, acked.packets), now);
  }
  set_window_cost(cost_in_flight());
  // A link that is seldom used would have its probe timeout expire after every packet, when its
  // state has already left the CPU's cache.
  if (now - liveness_.heard_at() > 4 * probe_timeout() && needs_no_timer_soon())
    context_.timers.schedule(*this, now + context_.config.ack_delay);
}

bool Link::needs_no_timer_soon() const {
  return is_settled() && !received_.has_pending_ack() && !liveness_.has_probed() &&
         presence_ != Presence::kGone && !is_always_ready_;
}

// A packet or two overdue is no backlog, or a short pause would put a peer with many sessions over
// the limit.
[[gnu::noinline]] void Link::update_backlog() {
  const std::uint32_t overdue = liveness_.has_probed() ? sent_.bytes_in_flight() : 0;
  set_backlog(!buffer_.empty() || overdue > 2U * datagram_bytes_ ? buffer_.capacity() : 0);
}

// Only the acceptor of a link declines packets. If both sides could, they might deadlock waiting
// for each other's acknowledgements.
void Link::set_backlog(std::uint32_t bytes) {
  if (is_initiator_ || bytes == backlog_bytes_) return;
  peer_->backlog_bytes = peer_->backlog_bytes + bytes - std::exchange(backlog_bytes_, bytes);
  peer_->is_backlogged = peer_->backlog_bytes > context_.config.max_peer_backlog_bytes;
  if (!peer_->is_backlogged || !context_.backlog_log.allow(context_.clock.now())) return;
  log(LogLevel::kWarning,
      concat(context_.transport.describe(route()), " has not taken the answers that it asked for, ",
             "so its packets are declined until it does (max_peer_backlog_bytes)"));
}

}  // namespace rpc::detail
