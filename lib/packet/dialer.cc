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
  // Those that wait are woken by their turn, which comes when the ones before them give up.
  if (!has_turn()) return absl::OkStatus();
  const Time since = std::max(started_at_, destination_.second.last_success_at);
  const Time give_up_at = since + config.peer_timeout;
  // An endpoint that was itself paused tries again before it blames the peer.
  const bool was_paused = last_try_at_ < since + config.peer_timeout / 2;
  if (now >= give_up_at) {
    if (!was_paused) return give_up();
    started_at_ = now - config.peer_timeout + 2 * config.busy_probe_interval;
    back_off_ = {};
  }
  if (now >= retry_at_) {
    last_try_at_ = now;
    if (is_path_narrow()) offer_less();
    absl::Status status = resolve();
    if (detour_.is_overdue(now) || (detour_.is_under_way() && !status.ok())) {
      go_back(/*was_reached=*/false);
      status = resolve();
    }
    if (!status.ok()) return status;
    constexpr Duration kLongestResolveWait = std::chrono::milliseconds(2);
    Duration longest = route_ ? config.busy_probe_interval : kLongestResolveWait;
    if (detour_.is_unanswered()) {
      detour_.count_try();
      longest = std::min(longest, detour_.retry_interval());
    }
    retry_later(now, longest);
    // A restarted peer no longer honours its cookie, so Hello is always repeated.
    wants_open_ = datagram_bytes_ != 0;
    if (route_) link_.make_ready();
    if (exchange_ != nullptr) exchange_->retry();
  }
  link_.wake_by(give_up_at > now ? std::min(retry_at_, give_up_at) : retry_at_);
  return absl::OkStatus();
}

bool Dialer::is_path_narrow() const {
  // Fewer than this could be bad luck with loss. A peer that died half-way has answered none.
  constexpr std::uint32_t kConclusiveHellos = 5;
  return answered_hellos_ >= kConclusiveHellos && exchange_ == nullptr && !is_peer_busy_;
}

void Dialer::offer_less() {
  // What UDP can carry in IP packets of 1,500, 1,400, 1,280 and 576 bytes, and every transport.
  constexpr std::array<std::uint16_t, 5> kSteps = {1452, 1352, 1232, 548, 256};
  const auto* const step = std::ranges::upper_bound(kSteps, datagram_bytes_, std::greater());
  if (step == kSteps.end()) return;
  offered_bytes_ = *step;
  // On a long path, all the steps do not fit in one timeout.
  started_at_ = context_.clock.now();
  start_afresh();
  back_off_ = {};
}

// A new nonce leaves behind whatever the peer has made of the earlier Opens.
void Dialer::start_afresh() {
  exchange_.reset();
  ++nonce_;
  datagram_bytes_ = 0;
  first_open_at_ = kNever;
  answered_hellos_ = 0;
  wants_open_ = false;
}

void Dialer::follow(const wire::Handshake& redirect, Time now) {
  const std::uint32_t port = redirect.acceptor_link;
  if (!detour_.is_allowed() || port == 0 || port > std::numeric_limits<std::uint16_t>::max())
    return;
  const auto clock = static_cast<std::uint32_t>(now.time_since_epoch().count());
  detour_.begin(redirect, Duration(clock - redirect.time_ns), context_.config.peer_timeout, now);
  candidates_.move_to_port(static_cast<std::uint16_t>(port));
  on_moved();
}

void Dialer::go_back(bool was_reached) {
  detour_.end(was_reached);
  candidates_.move_back();
  on_moved();
}

// The new nonce keeps a late answer from one port from being taken for the other's.
void Dialer::on_moved() {
  start_afresh();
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
  // Nothing is known of the path yet, and a look-up is cheaper to ask about than a peer.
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
  if (is_path_narrow()) {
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
    wire::Handshake hello = detour_.hello();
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
    // A verdict on this endpoint's identity would be the same at the first address.
    if (!detour_.is_under_way() || cause == Cause::kPermissionDenied) return status;
    go_back(/*was_reached=*/cause != Cause::kPeerUnreachable && cause != Cause::kVersionMismatch);
    return std::nullopt;
  }
  const Time now = context_.clock.refresh();
  if (message.kind == wire::Kind::kRedirect) {
    follow(message, now);
    return std::nullopt;
  }
  if (message.kind == wire::Kind::kChallenge) {
    detour_.on_challenge();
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

Dialer::Outcome Dialer::on_accept(const Agreement& agreement) {
  if (!context_.config.security.seals()) return succeed(agreement, nullptr);
  if (exchange_ == nullptr && !has_renounced(~agreement.token)) {
    exchange_ = std::make_unique<KeyExchange>(link_, context_, agreement, server_name_);
    on_progress();
  } else if (exchange_ == nullptr || exchange_->agreement().token != agreement.token) {
    // The peer has lost its half, and a repeated Open made another. Which of the two is the newer
    // cannot be told, so both are left behind. So is a token whose Reset is known.
    start_afresh();
    on_progress();
  }
  return std::nullopt;
}

bool Dialer::renounce(std::uint64_t peer_token) {
  if (has_renounced(peer_token)) return true;
  const bool is_in_use = exchange_ != nullptr && peer_token == ~exchange_->agreement().token;
  if (is_in_use || renounced_.size() == kMaxRenounced) return false;
  renounced_.push_back(peer_token);
  return true;
}

bool Dialer::has_renounced(std::uint64_t peer_token) const {
  return std::ranges::find(renounced_, peer_token) != renounced_.end();
}

wire::Verdict Dialer::receive_crypto(const wire::PacketHeader& header, Bytes payload) {
  if (exchange_ == nullptr || header.token != ~exchange_->agreement().token) {
    return wire::Verdict::kStray;
  }
  if (exchange_->receive(header, payload)) on_progress();
  return wire::Verdict::kAccepted;
}

Dialer::Outcome Dialer::run_key_exchange() {
  // The initiator has chosen its peer, and TLS has checked the name.
  auto keys = exchange_->run([](const PeerIdentity&) { return Cause::kNone; });
  if (!keys.ok()) {
    return make_status(cause_of(keys.status()),
                       concat("cannot connect to ", address(), ": ", keys.status().message()));
  }
  if (*keys == nullptr) return std::nullopt;
  return succeed(exchange_->agreement(), *std::move(keys));
}

Dialer::Result Dialer::succeed(const Agreement& agreement, std::unique_ptr<LinkKeys> keys) {
  destination_.second.last_success_at = context_.clock.now();
  return {agreement, std::move(keys)};
}

// Each round trip of a key exchange starts its back-off afresh, or loss would use up the timeout.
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
