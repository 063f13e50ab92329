#include "lib/packet/acceptor.h"

#include <algorithm>

#include "lib/base/bytes.h"
#include "lib/packet/link.h"

namespace rpc::detail {

wire::Verdict Acceptor::receive(const wire::Handshake& message, std::size_t size,
                                const Route& route) {
  const std::uint64_t cookie = secrets_.cookie(message.nonce, route);
  const bool is_open = message.kind == wire::Kind::kOpen;
  if (is_open && message.cookie != cookie) return wire::Verdict::kStray;
  Link* link = context_.links.by_cookie.find(cookie);

  // A repeated Hello may come from the very peer that took the last place.
  const Cause objection = objection_to(message);
  if (objection != Cause::kNone && (objection != Cause::kOverloaded || link == nullptr)) {
    ++context_.counters.sessions_refused;
    reply(message, {.kind = wire::Kind::kRefuse, .cause = static_cast<std::uint8_t>(objection)},
          wire::Handshake::kStableBytes, route);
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
    link = &new_link_();
    link->accept({.route = route,
                  .token = secrets_.draw(),
                  .peer_id = message.initiator_link,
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

Cause Acceptor::objection_to(const wire::Handshake& message) const {
  if (message.version != wire::kVersion) return Cause::kVersionMismatch;
  if (message.required_features != 0 || !message.limits.is_usable()) {
    return Cause::kSettingsMismatch;
  }
  if (!is_accepting_) return Cause::kShuttingDown;
  return is_full() ? Cause::kOverloaded : Cause::kNone;
}

void Acceptor::reply(const wire::Handshake& request, wire::Handshake answer, std::size_t size,
                     const Route& route) {
  answer.initiator_link = request.initiator_link;
  answer.nonce = request.nonce;
  answer.limits = context_.config.limits;
  answer.parameters = context_.config.parameters;
  context_.tx.reply(route, bytes_of(answer).first(std::min(size, sizeof(answer))), size);
}

}  // namespace rpc::detail
