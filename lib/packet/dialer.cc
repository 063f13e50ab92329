#include "lib/packet/dialer.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/packet/link.h"
#include "lib/time/arithmetic.h"

namespace rpc::detail {

Dialer::Dialer(Link& link, LinkContext& context, DialQueues& destinations, std::string_view address,
               std::string server_name, std::uint64_t nonce)
    : link_(link),
      context_(context),
      destinations_(destinations),
      destination_(*destinations.try_emplace(std::string(address)).first),
      nonce_(nonce),
      offered_bytes_(context.config.limits.max_datagram_bytes),
      server_name_(std::move(server_name)) {
  if (destination_.second.running < kMaxRunning) {
    ++destination_.second.running;
  } else {
    destination_.second.waiting.push_back(*this);
  }
  link_.wake_by(Time());
}

Dialer::~Dialer() {
  if (!has_turn()) return;
  DialQueue& destination = destination_.second;
  if (!destination.waiting.empty()) {
    destination.waiting.pop_front().link_.wake_by(Time());
  } else if (--destination.running == 0) {
    destinations_.erase(destinations_.find(address()));
  }
}

absl::Status Dialer::run_timers(Time now) {
  const LinkConfig& config = context_.config;
  started_at_ = std::min(started_at_, now);
  // A queued dialer needs no timer, since it is woken when a running one ends.
  if (!has_turn()) return absl::OkStatus();
  DialQueue& queue = destination_.second;
  const Time since = std::max(started_at_, queue.last_success_at);
  const Time give_up_at = since + config.peer_timeout;
  // If this endpoint was paused and could not retry, it tries again before reporting a timeout.
  const bool has_tried = last_try_at_ != kNever;
  const bool was_paused = !has_tried || last_try_at_ < since + config.peer_timeout / 2;
  if (now >= give_up_at) {
    // One that only waited in the queue shares the fate of those that ran meanwhile.
    if (!has_tried && queue.last_timeout_at > since) return queue.last_timeout;
    if (!was_paused) {
      queue.last_timeout_at = now;
      return queue.last_timeout = give_up();
    }
    started_at_ = now - config.peer_timeout + 2 * config.busy_probe_interval;
    back_off_ = {};
  }
  if (now >= retry_at_) {
    last_try_at_ = now;
    if (is_open_too_large()) lower_datagram_size();
    absl::Status status = resolve();
    if (redirect_.is_overdue(now) || (redirect_.is_under_way() && !status.ok())) {
      fall_back(/*was_reached=*/false);
      status = resolve();
    }
    if (!status.ok()) return status;
    constexpr Duration kLongestResolveWait = std::chrono::milliseconds(2);
    Duration longest = route_ ? config.busy_probe_interval : kLongestResolveWait;
    if (redirect_.is_unanswered()) {
      redirect_.count_try();
      longest = std::min(longest, redirect_.retry_interval());
    }
    retry_later(now, longest);
    // A restarted peer rejects its old cookie, so every retry repeats the Hello too.
    wants_open_ = datagram_bytes_ != 0;
    if (route_) link_.make_ready();
    if (exchange_ != nullptr) exchange_->retry();
  }
  link_.wake_by(give_up_at > now ? std::min(retry_at_, give_up_at) : retry_at_);
  return absl::OkStatus();
}

bool Dialer::is_open_too_large() const {
  // Fewer lost Opens could be random loss. A peer that died mid-handshake answers no Hellos either.
  constexpr std::uint32_t kConclusiveHellos = 5;
  return answered_hellos_ >= kConclusiveHellos && exchange_ == nullptr && !is_peer_busy_;
}

void Dialer::lower_datagram_size() {
  // The UDP payloads for MTUs of 1,500, 1,400, 1,280 and 576, and a size that every transport
  // carries.
  constexpr std::array<std::uint16_t, 5> kSteps = {1452, 1352, 1232, 548, 256};
  const auto* const step = std::ranges::upper_bound(kSteps, datagram_bytes_, std::greater());
  if (step == kSteps.end()) return;
  offered_bytes_ = *step;
  // The timeout restarts, since on a long path the steps would not all fit in one.
  started_at_ = context_.clock.now();
  restart_handshake();
  back_off_ = {};
}

// A new nonce abandons any half-open link that the earlier Opens created at the peer.
void Dialer::restart_handshake() {
  exchange_.reset();
  ++nonce_;
  datagram_bytes_ = 0;
  first_open_at_ = kNever;
  answered_hellos_ = 0;
  wants_open_ = false;
}

void Dialer::follow(const wire::Handshake& redirect, Time now) {
  const std::uint32_t port = redirect.acceptor_link;
  if (!redirect_.is_allowed() || port == 0 || port > std::numeric_limits<std::uint16_t>::max())
    return;
  const auto clock = static_cast<std::uint32_t>(now.time_since_epoch().count());
  redirect_.begin(redirect, Duration(clock - redirect.time_ns), context_.config.peer_timeout, now);
  candidates_.move_to_port(static_cast<std::uint16_t>(port));
  on_moved();
}

void Dialer::fall_back(bool was_reached) {
  redirect_.end(was_reached);
  candidates_.move_back();
  on_moved();
}

// The new nonce keeps a late reply from the old port from being mistaken for one from the new.
void Dialer::on_moved() {
  restart_handshake();
  route_.reset();
  is_peer_busy_ = false;
  back_off_ = {};
  // The peer has answered, so the timeout starts again.
  started_at_ = context_.clock.now();
  retry_at_ = Time();
  link_.wake_by(retry_at_);
}

absl::Status Dialer::resolve() {
  absl::Status status = candidates_.refresh(context_, address());
  const bool had_route = std::exchange(route_, candidates_.route()).has_value();
  if (route_ && !had_route) back_off_ = {};
  return status;
}

void Dialer::retry_later(Time now, Duration longest) {
  // The RTT is still unknown. Polling a pending look-up sends nothing, so it can be more frequent.
  const Duration shortest = std::chrono::microseconds(route_ ? 1000 : 125);
  back_off_ = std::min(std::max(2 * back_off_, shortest), longest);
  retry_at_ = now + back_off_ - back_off_ / 1024 * (context_.jitter() % 256);
}

absl::Status Dialer::give_up() const {
  const std::string prefix = concat("cannot connect to ", address(), ": ");
  if (context_.tx.is_stalled(context_.clock.now())) {
    return make_status(Cause::kTransportStalled, prefix + "the local transport accepts no packets");
  }
  if (is_peer_busy_ && exchange_ == nullptr) {
    return make_status(Cause::kOverloaded, prefix + "it has too many handshakes under way");
  }
  if (is_open_too_large()) {
    return make_status(Cause::kSettingsMismatch,
                       concat(prefix, "small datagrams get through, but those of ", datagram_bytes_,
                              " bytes do not"));
  }
  const auto ms =
      std::chrono::duration_cast<std::chrono::milliseconds>(context_.config.peer_timeout);
  const char* const problem = exchange_ != nullptr        ? "the TLS handshake did not finish"
                              : route_                    ? "no answer"
                              : candidates_.all().empty() ? "DNS did not resolve the name"
                                                          : "no route was found";
  const Presence presence =
      route_ ? context_.transport.presence_of(*route_, context_.clock.now()) : Presence::kUnknown;
  const bool is_closed = presence == Presence::kAbsent || presence == Presence::kGone;
  return make_status(Cause::kPeerUnreachable,
                     concat(prefix, problem, " within ", ms.count(), " ms (peer_timeout_ms)",
                            candidates_.describe(address()),
                            is_closed ? "; nothing on this host listens on that port" : ""));
}

void Dialer::transmit() {
  const Time now = context_.clock.now();
  for (std::size_t index = 0; index < candidates_.all().size(); ++index) {
    bool& wants_hello = candidates_.all()[index].wants_hello;
    if (!wants_hello) continue;
    if (!context_.tx.has_room()) return link_.make_ready();
    wants_hello = false;
    const auto clock = static_cast<std::uint32_t>(now.time_since_epoch().count());
    if (std::exchange(unanswered_hello_, clock)) answered_hellos_ = 0;
    wire::Handshake hello = redirect_.hello();
    hello.time_ns = clock;
    send(hello, sizeof(hello), index);
  }
  if (!wants_open_) return;
  if (!context_.tx.has_room()) return link_.make_ready();
  wants_open_ = false;
  first_open_at_ = std::min(first_open_at_, now);
  send({.kind = wire::Kind::kOpen, .cookie = cookie_, .time_ns = saturated_ns(rtt_)},
       datagram_bytes_);
}

void Dialer::send(wire::Handshake message, std::uint32_t size, std::size_t candidate) {
  message.security = context_.config.security.mode;
  message.initiator_link = link_.id();
  message.nonce = nonce_ + candidate * kNonceStep;
  message.limits = context_.config.limits;
  message.limits.max_datagram_bytes = offered_bytes_;
  message.parameters = context_.config.parameters;
  context_.tx.add_copy(*candidates_.all()[candidate].route, bytes_of(message), size);
}

bool Dialer::is_answered_by(const wire::Handshake& message) const {
  const std::uint64_t offset = message.nonce - nonce_;
  return offset % kNonceStep == 0 && offset / kNonceStep < candidates_.all().size() &&
         candidates_.all()[offset / kNonceStep].route.has_value();
}

Dialer::Outcome Dialer::receive(const wire::Handshake& message) {
  candidates_.choose((message.nonce - nonce_) / kNonceStep);
  nonce_ = message.nonce;
  route_ = candidates_.route();
  if (message.kind == wire::Kind::kRefuse || message.version != wire::kVersion ||
      message.security != context_.config.security.mode || message.required_features != 0 ||
      !message.limits.is_usable()) {
    absl::Status status = refusal(message);
    const Cause cause = cause_of(status);
    // The original address would refuse this endpoint's identity too, so there is no point in
    // falling back.
    if (!redirect_.is_under_way() || cause == Cause::kPermissionDenied) return status;
    fall_back(/*was_reached=*/cause != Cause::kPeerUnreachable && cause != Cause::kVersionMismatch);
    return std::nullopt;
  }
  const Time now = context_.clock.refresh();
  if (message.kind == wire::Kind::kRedirect) {
    follow(message, now);
    return std::nullopt;
  }
  if (message.kind == wire::Kind::kChallenge) {
    redirect_.on_challenge();
    is_peer_busy_ |= message.cause != 0;
    if (message.cause != 0) return std::nullopt;
    const auto clock = static_cast<std::uint32_t>(now.time_since_epoch().count());
    rtt_ = std::min(rtt_, Duration(clock - message.time_ns));
    if (unanswered_hello_ == message.time_ns) {
      unanswered_hello_.reset();
      ++answered_hellos_;
    }
    cookie_ = message.cookie;
    datagram_bytes_ = std::min(message.limits.max_datagram_bytes, offered_bytes_);
    wants_open_ = true;
    link_.make_ready();
    return std::nullopt;
  }
  if (first_open_at_ == kNever) return std::nullopt;
  return on_accept({.route = *route_,
                    .nonce = message.nonce,
                    .token = message.token,
                    .peer_id = message.acceptor_link,
                    .peer_optional_features = message.optional_features,
                    .datagram_bytes = datagram_bytes_,
                    .peer_limits = message.limits,
                    .peer_parameters = message.parameters,
                    .rtt = std::min(rtt_, now - first_open_at_)});
}

Dialer::Outcome Dialer::on_accept(const NegotiatedParameters& negotiated) {
  if (!context_.config.security.seals()) return succeed(negotiated, nullptr);
  if (exchange_ == nullptr && !is_token_retired(~negotiated.token)) {
    exchange_ = std::make_unique<KeyExchange>(link_, context_, negotiated, server_name_);
    on_progress();
  } else if (exchange_ == nullptr || exchange_->negotiated().token != negotiated.token) {
    // Either the peer lost its half-open link and a repeated Open created another, or the token is
    // retired. Nothing shows which link is the newer, so the handshake restarts.
    restart_handshake();
    on_progress();
  }
  return std::nullopt;
}

bool Dialer::retire_token(std::uint64_t peer_token) {
  if (is_token_retired(peer_token)) return true;
  const bool is_in_use = exchange_ != nullptr && peer_token == ~exchange_->negotiated().token;
  if (is_in_use || retired_tokens_.size() == kMaxRetiredTokens) return false;
  retired_tokens_.push_back(peer_token);
  return true;
}

bool Dialer::is_token_retired(std::uint64_t peer_token) const {
  return std::ranges::find(retired_tokens_, peer_token) != retired_tokens_.end();
}

wire::Verdict Dialer::receive_crypto(const wire::PacketHeader& header, Bytes payload) {
  if (exchange_ == nullptr || header.token != ~exchange_->negotiated().token) {
    return wire::Verdict::kStray;
  }
  if (exchange_->receive(header, payload)) on_progress();
  return wire::Verdict::kAccepted;
}

Dialer::Outcome Dialer::run_key_exchange() {
  // The initiator needs no authorizer, since it chose the peer and TLS has verified the name.
  auto keys = exchange_->run([](const PeerIdentity&) { return Cause::kNone; });
  if (!keys.ok()) {
    return make_status(cause_of(keys.status()),
                       concat("cannot connect to ", address(), ": ", keys.status().message()));
  }
  if (*keys == nullptr) return std::nullopt;
  return succeed(exchange_->negotiated(), *std::move(keys));
}

Dialer::Result Dialer::succeed(const NegotiatedParameters& negotiated,
                               std::unique_ptr<LinkKeys> keys) {
  destination_.second.last_success_at = context_.clock.now();
  return {negotiated, std::move(keys)};
}

// The back-off resets on each round trip of the key exchange, or a few losses would use up the
// timeout.
void Dialer::on_progress() {
  back_off_ = std::min(rtt_, context_.config.busy_probe_interval);
  retry_later(context_.clock.now(), context_.config.busy_probe_interval);
  link_.wake_by(retry_at_);
}

absl::Status Dialer::refusal(const wire::Handshake& message) const {
  const std::string prefix = concat("cannot connect to ", address(), ": ");
  if (message.version != wire::kVersion) {
    return make_status(Cause::kVersionMismatch,
                       concat(prefix, "it speaks wire version ", int{message.version},
                              ", and this library speaks ", int{wire::kVersion}));
  }
  const auto cause = static_cast<Cause>(message.cause);
  if (cause == Cause::kPeerUnreachable) {
    return make_status(cause, prefix +
                                  "it accepts no sessions, since its program neither gave it "
                                  "an address nor asked for its address()");
  }
  if (const wire::Security own = context_.config.security.mode; message.security != own) {
    return make_status(Cause::kSecurityMismatch,
                       concat(prefix, describe_mismatch(message.security, own)));
  }
  if (cause == Cause::kSecurityMismatch) {
    return make_status(cause,
                       concat(prefix, "it has no credentials, and so talks only to its own host; ",
                              kOtherHostAdvice));
  }
  if (cause == Cause::kPermissionDenied) {
    return make_status(cause, concat(prefix, identity_refused().message()));
  }
  if (cause == Cause::kOverloaded) {
    return make_status(cause, prefix + "it has reached its max_sessions, or this endpoint's share");
  }
  if (cause == Cause::kShuttingDown) return make_status(cause, prefix + "it is shutting down");
  return make_status(Cause::kSettingsMismatch,
                     prefix + "the two sides' required features or limits do not go together");
}

}  // namespace rpc::detail
