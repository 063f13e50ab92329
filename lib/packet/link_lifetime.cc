// How a Link opens and closes.
#include <algorithm>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/packet/acceptor.h"
#include "lib/packet/link.h"

namespace rpc::detail {
namespace {

constexpr std::uint8_t kMaxCloseTries = 6;

}  // namespace

Link::Link(LinkContext& context, LinkOwner& owner, const PreparedAlgorithm& algorithm)
    : context_(context),
      owner_(owner),
      id_(context.links.add(*this)),
      peer_(&context.peers.unknown),
      algorithm_(&algorithm) {}

Link::~Link() {
  if (is_in_accept_stats_) ++context_.accept_stats->ended;
  leave_peer();
  context_.stalls.end(id_);
  context_.links.by_token.remove(token_, *this);
  context_.links.by_cookie.remove(cookie_, *this);
  context_.links.remove(id_);
}

void Link::dial(DialQueues& destinations, std::string_view address, std::string server_name,
                std::uint64_t nonce) {
  is_initiator_ = true;
  dialer_ = std::make_unique<Dialer>(*this, context_, destinations, address, std::move(server_name),
                                     nonce);
}

void Link::accept(const NegotiatedParameters& negotiated, std::uint64_t cookie) {
  open(negotiated);
  state_ = State::kHalfOpen;
  cookie_ = cookie;
  context_.links.by_cookie.add(cookie, *this);
  if (context_.config.security.seals()) {
    exchange_ = std::make_unique<KeyExchange>(*this, context_, negotiated, "");
  }
  // The timeout is generous, since the initiator may be paused before it sends its first packet.
  wake_by(context_.clock.now() + 2 * context_.config.peer_timeout);
}

void Link::open(const NegotiatedParameters& negotiated) {
  const wire::Limits& peer = negotiated.peer_limits;
  join_peer(negotiated.route);
  token_ = negotiated.token;
  peer_id_ = negotiated.peer_id;
  peer_parameters_ = negotiated.peer_parameters;
  datagram_bytes_ = negotiated.datagram_bytes;
  peer_->window.configure(peer.window_bytes, peer.window_packets, datagram_bytes_);
  trailer_bytes_ = context_.config.security.trailer_bytes();
  sent_.set_window(std::min<std::uint32_t>(peer.window_packets, kMaxWindowPackets));
  buffer_.set_packing_bytes(
      std::min<std::uint32_t>(context_.config.packing_bytes, datagram_bytes_ - trailer_bytes_));
  rtt_.seed(negotiated.rtt, context_.config);
  liveness_.heard(context_.clock.now());
  const Presence presence = context_.transport.presence_of(route(), context_.clock.now());
  if (presence == Presence::kPresent || presence == Presence::kGone) presence_ = Presence::kPresent;
  start_controller(peer.window_bytes);
  context_.links.by_token.add(token_, *this);
}

void Link::start_controller(std::uint32_t max_window_bytes) {
  const PathInfo path{.base_rtt = rtt_.min(),
                      .max_datagram_bytes = datagram_bytes_,
                      .max_window_bytes = max_window_bytes};
  control_.start(algorithm_->create(path), path);
  data_flags_ = algorithm_->algorithm.ignores_ecn ? 0 : wire::PacketHeader::kWantsMarks;
  measure_from_ = Time();
}

void Link::set_congestion_control(const PreparedAlgorithm& algorithm, double rate_limit_gbps) {
  const bool is_change = std::exchange(algorithm_, &algorithm) != &algorithm;
  control_.set_rate_limit(rate_limit_gbps);
  if (datagram_bytes_ == 0) return;
  if (is_change) start_controller(control_.max_window_bytes());
  make_ready();
}

SessionStats Link::stats() const {
  if (datagram_bytes_ == 0) return {.cc = algorithm_->algorithm.name};
  const Time now = context_.clock.refresh();
  return {.max_datagram_bytes = datagram_bytes_,
          .max_window_bytes = control_.max_window_bytes(),
          .cc = algorithm_->algorithm.name,
          .window_bytes = control_.window_bytes(),
          .rate_gbps = control_.rate_gbps(),
          .bytes_in_flight = sent_.bytes_in_flight(),
          .smoothed_rtt = rtt_.smoothed_delay(),
          .min_rtt = rtt_.min(),
          .rate_limited = control_.time_limited(Blocker::kRate, now),
          .window_limited = control_.time_limited(Blocker::kWindow, now),
          .grant_limited = control_.time_limited(Blocker::kGrant, now),
          .bytes_sent = sent_.bytes_sent(),
          .retransmissions = retransmissions_};
}

wire::Verdict Link::on_handshake(const wire::Handshake& message) {
  if (dialer_ == nullptr) return is_initiator_ ? wire::Verdict::kDuplicate : wire::Verdict::kStray;
  if (state_ != State::kDialing || !dialer_->is_answered_by(message)) return wire::Verdict::kStray;
  on_dial_outcome(dialer_->receive(message));
  return wire::Verdict::kAccepted;
}

wire::Verdict Link::on_crypto(const wire::PacketHeader& header, Bytes payload) {
  if (state_ == State::kDialing) return dialer_->receive_crypto(header, payload);
  if (!matches(header)) return wire::Verdict::kStray;
  if (exchange_ == nullptr) return wire::Verdict::kDuplicate;
  exchange_->receive(header, payload);
  return wire::Verdict::kAccepted;
}

void Link::run_key_exchange(Acceptor& acceptor) {
  if (state_ == State::kDialing) return on_dial_outcome(dialer_->run_key_exchange());
  if (state_ != State::kHalfOpen) return;
  auto keys = exchange_->run(
      [&](const PeerIdentity& identity) { return acceptor.refusal_cause(identity); });
  if (!keys.ok()) return acceptor.on_refused(route(), keys.status());
  keys_ = *std::move(keys);
}

void Link::on_dial_outcome(Dialer::Outcome outcome) {
  if (!outcome.ok()) return owner_.on_dial_failed(outcome.status());
  if (!outcome->has_value()) return;
  open((*outcome)->negotiated);
  keys_ = std::move((*outcome)->keys);
  dialer_.reset();
  state_ = State::kOpen;
  // The acceptor's link stays half-open until it receives a packet.
  schedule_probe();
  owner_.on_open();
}

[[gnu::noinline]] bool Link::open_on_packet() {
  if (state_ != State::kHalfOpen) {
    // The peer missed the Close, so it is sent again. A Reset would not say which calls did not
    // run.
    close_.is_due = state_ == State::kClosing;
    make_ready();
    return false;
  }
  context_.links.by_cookie.remove(cookie_, *this);
  exchange_.reset();
  state_ = State::kOpen;
  is_in_accept_stats_ = true;
  ++context_.accept_stats->opened;
  wake_by(context_.clock.now() + context_.config.busy_probe_interval);
  owner_.on_open();
  return true;
}

void Link::check_peer_presence() {
  if (presence_ == Presence::kUnknown || state_ != State::kOpen) return;
  const Time now = context_.clock.now();
  const Presence presence = context_.transport.presence_of(route(), now);
  // A NAT on this host may have rebound the initiator to another port. An initiator that awaits a
  // reply reveals that with its next probe, so it is given that long. An idle one would not.
  const bool may_have_moved =
      !is_initiator_ && liveness_.asked_at() > now - context_.config.busy_probe_interval * 5 / 4;
  const bool is_gone =
      presence == Presence::kGone || (presence == Presence::kAbsent && !may_have_moved);
  presence_ = is_gone ? Presence::kGone : Presence::kPresent;
  // The delay lets the endpoint first receive what the peer sent before it exited.
  if (is_gone) wake_by(now + std::chrono::milliseconds(1));
}

void Link::on_timer(Time received_at) {
  if (is_always_ready_) make_ready();
  switch (state_) {
    case State::kOpen:
      return run_open_timers(received_at);
    case State::kDialing:
      if (const absl::Status status = dialer_->run_timers(received_at); !status.ok()) {
        owner_.on_dial_failed(status);
      }
      return;
    case State::kClosing:
      // Only a Close that has timed out counts. Those that answer a burst may be lost together.
      if (!close_.is_due) ++close_.tries;
      if (close_.tries >= kMaxCloseTries ||
          (close_.is_due && context_.tx.is_stalled(received_at))) {
        return finish();
      }
      close_.is_due = true;
      make_ready();
      return wake_by(received_at + context_.config.busy_probe_interval);
    case State::kHalfOpen:
    case State::kFinished:
      return finish();
  }
}

void Link::on_close(const wire::PacketHeader& header) {
  if (state_ >= State::kClosing) return finish();
  // Packets that `revise` emptied are not subtracted, which errs on the safe side.
  DeliveryBound bound{.position = buffer_.popped(), .bytes = bytes_sent()};
  sent_.visit_unacknowledged(header.ack, [&](const SentPacket& packet) {
    if ((header.flags & wire::PacketHeader::kSawMalformed) != 0) return;
    if (packet.content == SentPacket::Content::kBuffered) --bound.position;
    bound.bytes -= packet.size;
  });
  owner_.on_peer_closed(static_cast<Cause>(header.cause),
                        (header.flags & wire::PacketHeader::kCleanClose) != 0, bound);
}

wire::Verdict Link::on_reset(Bytes proof) {
  if (context_.config.security.seals() &&
      (keys_ == nullptr || !equal_in_constant_time(proof, keys_->peer_reset_token))) {
    return wire::Verdict::kForged;
  }
  if (state_ >= State::kClosing) {
    finish();
  } else {
    owner_.on_peer_reset();
  }
  return wire::Verdict::kAccepted;
}

void Link::close(Cause cause, CloseMode mode) {
  RPC_ASSERT(state_ < State::kClosing);
  const bool can_tell_peer =
      state_ != State::kDialing && (keys_ != nullptr || !context_.config.security.seals());
  Timer<PacingTag>::cancel();
  Timer<LinkTimerTag>::cancel();
  control_.set_blocker(Blocker::kNone, context_.clock.now(), context_.counters);
  release_shares();
  state_ = State::kClosing;
  if (mode == CloseMode::kSilent || !can_tell_peer) return finish();
  close_ = {.cause = cause, .is_clean = mode == CloseMode::kClean, .is_due = true};
  make_ready();
  wake_by(context_.clock.now() + context_.config.busy_probe_interval);
}

[[gnu::noinline]] void Link::transmit_while_not_open() {
  if (state_ == State::kDialing) return dialer_->transmit();
  if (state_ != State::kClosing || !close_.is_due) return;
  wire::PacketHeader header = make_header(wire::Kind::kClose);
  header.flags = close_.is_clean ? wire::PacketHeader::kCleanClose : 0;
  if (saw_malformed_) header.flags |= wire::PacketHeader::kSawMalformed;
  header.length = sizeof(header);
  header.number = next_control_number_++;
  header.ack = received_.end();
  header.cause = static_cast<std::uint8_t>(close_.cause);
  context_.tx.add_copy(route(), bytes_of(header), sizeof(header));
  if (!close_.is_clean) return finish();
  // A lost Close turns a clean shutdown into a failure, so the retries must outlast a short pause
  // of the peer.
  constexpr Duration kMinWait = std::chrono::milliseconds(1);
  wake_by(context_.clock.now() + std::max(probe_timeout(), kMinWait) * (1 << close_.tries));
  close_.is_due = false;
}

void Link::finish() {
  // The place among the unauthenticated links, and the cookie, are released at once for reuse.
  exchange_.reset();
  context_.links.by_cookie.remove(cookie_, *this);
  if (std::exchange(state_, State::kFinished) != State::kFinished) context_.links.set_finished(id_);
}

}  // namespace rpc::detail
