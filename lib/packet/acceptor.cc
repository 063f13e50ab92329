#include "lib/packet/acceptor.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "lib/base/bytes.h"
#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/packet/link.h"

namespace rpc::detail {

wire::Verdict Acceptor::receive(const wire::Handshake& message, std::size_t size,
                                const Route& route) {
  if (is_paused_) return wire::Verdict::kAccepted;
  const std::uint64_t cookie = secrets_.cookie(message.nonce, route);
  const bool is_open = message.kind == wire::Kind::kOpen;
  if (is_open && message.cookie != cookie) return wire::Verdict::kStray;
  Link* link = context_.links.by_cookie.find(cookie);

  const Cause cause = refusal_cause(message, route);
  if (!is_open && (cause == Cause::kNone || cause == Cause::kOverloaded) &&
      redirect(message, cookie, cause == Cause::kNone, route)) {
    return wire::Verdict::kAccepted;
  }
  // A peer that already has a link is not refused for overload, since it may have taken the last
  // place itself.
  if (cause != Cause::kNone && (cause != Cause::kOverloaded || link == nullptr)) {
    refuse(message, cause, route);
    return wire::Verdict::kAccepted;
  }
  if (!is_open) {
    reply(message, {.kind = wire::Kind::kChallenge, .cookie = cookie, .time_ns = message.time_ns},
          sizeof(message), route);
    return wire::Verdict::kAccepted;
  }

  if (size !=
      std::min(message.limits.max_datagram_bytes, context_.config.limits.max_datagram_bytes)) {
    return wire::Verdict::kMalformed;
  }
  if (link == nullptr) {
    if (!context_.config.security.seals() && refusal_cause(PeerIdentity()) != Cause::kNone) {
      refuse(message, Cause::kPermissionDenied, route);
      return wire::Verdict::kAccepted;
    }
    if (!make_room_for_unauthenticated(peer_at(route))) {
      // The peer will retry. Without a reply, it would conclude that its Open is too large for the
      // path.
      constexpr auto kBusy = static_cast<std::uint8_t>(Cause::kOverloaded);
      reply(message, {.kind = wire::Kind::kChallenge, .cause = kBusy}, sizeof(message), route);
      return wire::Verdict::kAccepted;
    }
    link = &new_link_();
    link->accept({.route = route,
                  .nonce = message.nonce,
                  .token = secrets_.draw(),
                  .peer_id = message.initiator_link,
                  .peer_optional_features = message.optional_features,
                  .datagram_bytes = static_cast<std::uint16_t>(size),
                  .peer_limits = message.limits,
                  .peer_parameters = message.parameters,
                  .rtt = Duration(message.time_ns)},
                 cookie);
  }
  reply(message,
        {.kind = wire::Kind::kAccept, .token = ~link->token(), .acceptor_link = link->id()}, size,
        route);
  return wire::Verdict::kAccepted;
}

Cause Acceptor::refusal_cause(const wire::Handshake& message, const Route& route) {
  if (message.version != wire::kVersion) return Cause::kVersionMismatch;
  const bool is_for_another_group = message.kind == wire::Kind::kHello &&
                                    wire::Routing{message.cause} == wire::Routing::kRedirected &&
                                    message.token != group_;
  if (!is_listening_ || is_for_another_group) return Cause::kPeerUnreachable;
  const SecurityPolicy& policy = context_.config.security;
  if (message.security != policy.mode ||
      (!policy.allows_other_hosts &&
       !context_.transport.is_on_this_host(route, context_.clock.now()))) {
    return Cause::kSecurityMismatch;
  }
  if (message.required_features != 0 || !message.limits.is_usable()) {
    return Cause::kSettingsMismatch;
  }
  if (!is_accepting()) return Cause::kShuttingDown;
  const bool has_room =
      !is_full() && is_within_share(context_.peers.links_to(route) + 1, free_links() - 1);
  return has_room ? Cause::kNone : Cause::kOverloaded;
}

std::uint64_t Acceptor::lead(const std::vector<SessionDistributor::Member>& members) {
  distributor_ = std::make_unique<SessionDistributor>(members);
  return secrets_.draw();
}

bool Acceptor::redirect(const wire::Handshake& hello, std::uint64_t cookie, bool has_room,
                        const Route& route) {
  if (distributor_ == nullptr) return false;
  const wire::Routing routing{hello.cause};
  if (routing == wire::Routing::kReturned && hello.token == group_) warn_of_return(hello, route);
  if (routing != wire::Routing::kAnywhere) return false;
  const std::size_t member = distributor_->choose(cookie, has_room, context_.clock.now());
  if (member == 0) return false;
  reply(hello,
        {.kind = wire::Kind::kRedirect,
         .token = *group_,
         .acceptor_link = distributor_->port_of(member),
         .time_ns = hello.time_ns},
        sizeof(hello), route);
  return true;
}

void Acceptor::warn_of_return(const wire::Handshake& hello, const Route& route) {
  if (!returned_log_.allow(context_.clock.now())) return;
  std::vector<std::uint16_t> ports;
  for (std::size_t member = 1; member < distributor_->size(); ++member) {
    ports.push_back(distributor_->port_of(member));
  }
  log(LogLevel::kWarning,
      concat(context_.transport.describe(route), " could not reach port ", hello.acceptor_link,
             ", so its session stays on the first thread of ", context_.transport.info().address,
             ". Unless that port's thread was stalled, a firewall or a NAT is in the way; open "
             "these ports too: ",
             absl::StrJoin(ports, ", ")));
}

void Acceptor::refuse(const wire::Handshake& message, Cause cause, const Route& route) {
  reply(message, {.kind = wire::Kind::kRefuse, .cause = static_cast<std::uint8_t>(cause)},
        wire::Handshake::kStableBytes, route);
  const wire::Security own = context_.config.security.mode;
  if (cause == Cause::kPermissionDenied) return on_refused(route, identity_refused());
  if (cause != Cause::kSecurityMismatch) {
    ++context_.counters.sessions_refused;
  } else if (message.security != own) {
    on_refused(route, make_status(cause, describe_mismatch(message.security, own)));
  } else {
    on_refused(route, make_status(cause, concat("an endpoint with no credentials talks only to "
                                                "its own host; ",
                                                kOtherHostAdvice)));
  }
}

void Acceptor::on_refused(const Route& route, const absl::Status& reason) {
  ++context_.counters.sessions_refused;
  if (!refusal_logs_[cause_of(reason)].allow(context_.clock.now())) return;
  log(LogLevel::kWarning, concat("refused a session from ", context_.transport.describe(route),
                                 ": ", reason.message()));
}

Cause Acceptor::refusal_cause(const PeerIdentity& identity) {
  if (is_full()) return Cause::kOverloaded;
  // The copy keeps the authorizer alive if it calls `set_authorizer`.
  const std::shared_ptr<Authorizer> authorizer = authorizer_;
  return authorizer == nullptr || (*authorizer)(identity) ? Cause::kNone : Cause::kPermissionDenied;
}

// Evicts the oldest unauthenticated links, so that stuck handshakes cannot lock new peers out. The
// grace period keeps handshakes that are merely queued from evicting each other.
bool Acceptor::make_room_for_unauthenticated(PeerId peer) {
  constexpr Duration kGracePeriod = std::chrono::milliseconds(500);
  KeyExchangeQueue& exchanges = context_.exchanges;
  while (!exchanges.has_room_for_unauthenticated(peer)) {
    KeyExchange& oldest = exchanges.oldest_unauthenticated();
    if (context_.clock.now() - oldest.started_at() < kGracePeriod) return false;
    oldest.link().drop_half_open();
  }
  return true;
}

void Acceptor::reply(const wire::Handshake& request, wire::Handshake answer, std::size_t size,
                     const Route& route) {
  answer.security = context_.config.security.mode;
  answer.initiator_link = request.initiator_link;
  answer.nonce = request.nonce;
  answer.limits = context_.config.limits;
  answer.parameters = context_.config.parameters;
  context_.tx.reply(route, bytes_of(answer).first(std::min(size, sizeof(answer))), size);
}

}  // namespace rpc::detail
