#include "lib/packet/key_exchange.h"

#include <absl/functional/bind_front.h>

#include <algorithm>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/status.h"
#include "lib/packet/link.h"
#include "lib/security/credentials.h"

namespace rpc::detail {

void KeyExchangeQueue::make_runnable(KeyExchange& exchange) {
  if (!exchange.is_queued()) runnable_.push(exchange);
  alarm_.set_by(next_step_at_);
}

void KeyExchangeQueue::run_one(LoopClock& clock, absl::FunctionRef<void(KeyExchange&)> run) {
  if (next_run() > clock.now()) return;
  const Time started_at = clock.refresh();
  KeyExchange& exchange = runnable_.front();
  runnable_.serve(exchange);
  run(exchange);
  // A peer's certificates can make a step slow. Pausing after one leaves most of the thread's time
  // to the open sessions.
  constexpr Duration kUsualStep = std::chrono::microseconds(500);
  const Time now = clock.refresh();
  next_step_at_ = now + 3 * std::max(now - started_at - kUsualStep, Duration::zero());
}

void KeyExchangeQueue::add_unauthenticated(KeyExchange& exchange) {
  unauthenticated_.push_back(exchange);
  quota_.acquire(exchange.peer());
}

void KeyExchangeQueue::remove_unauthenticated(KeyExchange& exchange) {
  if (!exchange.ListNode<UnauthenticatedTag>::is_linked()) return;
  exchange.ListNode<UnauthenticatedTag>::unlink();
  quota_.release(exchange.peer());
}

void KeyExchangeQueue::remove(KeyExchange& exchange) {
  remove_unauthenticated(exchange);
  if (exchange.is_queued()) runnable_.remove(exchange);
}

KeyExchange::KeyExchange(Link& link, LinkContext& context, const NegotiatedParameters& negotiated,
                         std::string server_name)
    : FairQueueNode(peer_at(negotiated.route)),
      link_(link),
      context_(context),
      negotiated_(negotiated),
      started_at_(context.clock.now()),
      server_name_(std::move(server_name)),
      stream_({.kind = wire::Kind::kCrypto, .link = negotiated.peer_id, .token = negotiated.token},
              negotiated.datagram_bytes) {
  link.is_initiator() ? context.exchanges.make_runnable(*this)
                      : context.exchanges.add_unauthenticated(*this);
}

KeyExchange::~KeyExchange() { context_.exchanges.remove(*this); }

bool KeyExchange::receive(const wire::PacketHeader& header, Bytes payload) {
  const bool has_progressed = stream_.receive(header, is_over_ ? Bytes() : payload);
  if (stream_.has_input()) context_.exchanges.make_runnable(*this);
  if (!link_.is_initiator() && (header.flags & wire::PacketHeader::kAckRequest) != 0) {
    stream_.resend(/*asks_peer_to_resend=*/false, absl::bind_front(&KeyExchange::send, this));
  }
  return has_progressed;
}

void KeyExchange::retry() {
  stream_.resend(/*asks_peer_to_resend=*/true, absl::bind_front(&KeyExchange::send, this));
}

absl::StatusOr<std::unique_ptr<LinkKeys>> KeyExchange::run(RefusalCheck refusal_cause) {
  if (!tls_) {
    tls_.emplace(context_.config.security.credentials->current(context_.clock.now()),
                 link_.is_initiator() ? TlsSession::Role::kClient : TlsSession::Role::kServer,
                 std::move(server_name_));
  }
  tls_->add_input(stream_.take_input());
  absl::StatusOr<std::unique_ptr<LinkKeys>> keys = advance(refusal_cause);
  stream_.write(tls_->take_output(), absl::bind_front(&KeyExchange::send, this));
  is_over_ = !keys.ok() || *keys != nullptr;
  if (is_over_) tls_.reset();
  if (is_over_ && keys.ok()) context_.exchanges.remove_unauthenticated(*this);
  return keys;
}

absl::StatusOr<std::unique_ptr<LinkKeys>> KeyExchange::advance(RefusalCheck refusal_cause) {
  const bool is_initiator = link_.is_initiator();
  if (!is_established_) {
    const absl::StatusOr<bool> is_complete = tls_->handshake();
    if (!is_complete.ok()) return is_complete.status();
    if (!*is_complete) return nullptr;
    is_established_ = true;
    if (is_initiator) confirm(Cause::kNone);
  }
  wire::Confirmation confirmation;
  const absl::StatusOr<bool> has_arrived =
      tls_->read(std::as_writable_bytes(std::span(&confirmation, 1)));
  if (!has_arrived.ok()) return has_arrived.status();
  if (!*has_arrived) return nullptr;

  std::shared_ptr<const PeerIdentity> identity = tls_->peer_identity();
  auto verdict =
      agrees_with(confirmation) ? static_cast<Cause>(confirmation.cause) : Cause::kUnauthenticated;
  if (!is_initiator) {
    if (verdict == Cause::kNone) verdict = refusal_cause(*identity);
    confirm(verdict);
  }
  if (verdict == Cause::kPermissionDenied) return identity_refused();
  if (verdict == Cause::kOverloaded)
    return make_status(verdict, "the server is at its max_sessions");
  if (verdict != Cause::kNone) {
    return make_status(Cause::kUnauthenticated, "the handshake was altered on its way");
  }
  const Secret initiator = tls_->export_secret("EXPORTER-librpc-initiator");
  const Secret acceptor = tls_->export_secret("EXPORTER-librpc-acceptor");
  return std::make_unique<LinkKeys>(LinkKeys{
      .protection = {is_initiator ? initiator : acceptor, is_initiator ? acceptor : initiator},
      .peer_reset_token = confirmation.stateless_reset_token,
      .peer_identity = std::move(identity)});
}

// A Reset echoes the token in the peer's packets, which is the complement of this side's.
void KeyExchange::confirm(Cause verdict) {
  tls_->write(bytes_of(wire::Confirmation{
      .nonce = negotiated_.nonce,
      .token = negotiated_.token,
      .sender = own_offer(),
      .receiver = peer_offer(),
      .stateless_reset_token =
          context_.config.security.stateless_reset_token(link_.id(), ~negotiated_.token),
      .cause = static_cast<std::uint8_t>(verdict)}));
}

bool KeyExchange::agrees_with(const wire::Confirmation& confirmation) const {
  return confirmation.nonce == negotiated_.nonce && confirmation.token == ~negotiated_.token &&
         confirmation.sender == peer_offer() && confirmation.receiver == own_offer();
}

wire::Offer KeyExchange::own_offer() const {
  return {.link = link_.id(),
          .limits = with_agreed_size(context_.config.limits),
          .parameters = context_.config.parameters};
}

wire::Offer KeyExchange::peer_offer() const {
  return {negotiated_.peer_id, negotiated_.peer_optional_features,
          with_agreed_size(negotiated_.peer_limits), negotiated_.peer_parameters};
}

wire::Limits KeyExchange::with_agreed_size(wire::Limits limits) const {
  limits.max_datagram_bytes = negotiated_.datagram_bytes;
  return limits;
}

void KeyExchange::send(Bytes datagram) const {
  context_.tx.reply(negotiated_.route, datagram, datagram.size());
}

}  // namespace rpc::detail
