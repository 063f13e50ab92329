// The initiator's state while it follows a Redirect.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// A handshake is redirected at most once. If the new port refuses or does not answer, the
/// handshake falls back to the original address and stays there.
class RedirectState {
 public:
  /// Whether a Redirect may be followed.
  bool is_allowed() const { return routing_ == wire::Routing::kAnywhere; }
  bool is_under_way() const { return routing_ == wire::Routing::kRedirected; }
  /// Whether a Redirect is being followed, and the new port has not answered yet.
  bool is_unanswered() const { return is_under_way() && !is_answered_; }

  void begin(const wire::Handshake& redirect, Duration rtt, Duration peer_timeout, Time now) {
    routing_ = wire::Routing::kRedirected;
    group_ = redirect.token;
    port_ = redirect.acceptor_link;
    // Long enough that a busy or descheduled server thread does not lose its sessions to the
    // leader.
    constexpr Duration kMinTimeout = std::chrono::milliseconds(100);
    timeout_ = std::min(kMinTimeout + 4 * rtt, peer_timeout / 2);
    give_up_at_ = now + timeout_;
  }

  /// After a Challenge, no Redirect is followed.
  void on_challenge() {
    is_answered_ = true;
    if (is_allowed()) routing_ = wire::Routing::kStay;
  }

  /// The longest retry interval that fits enough tries into the timeout.
  Duration retry_interval() const { return timeout_ / (2 * kMinTries); }
  void count_try() { ++tries_; }
  /// Requires a minimum of tries, so that a pause of this endpoint is not taken for a blocked port.
  bool is_overdue(Time now) const {
    return is_unanswered() && now >= give_up_at_ && tries_ >= kMinTries;
  }

  /// `was_reached` means that a member of the group answered at the port, but refused the session.
  void end(bool was_reached) {
    routing_ = was_reached ? wire::Routing::kStay : wire::Routing::kReturned;
  }

  /// A Hello that carries the current redirect state.
  wire::Handshake hello() const {
    return {.kind = wire::Kind::kHello,
            .cause = static_cast<std::uint8_t>(routing_),
            .token = group_,
            .acceptor_link = port_};
  }

 private:
  static constexpr std::uint32_t kMinTries = 6;

  wire::Routing routing_ = wire::Routing::kAnywhere;
  bool is_answered_ = false;
  std::uint32_t port_ = 0;
  std::uint64_t group_ = 0;
  std::uint32_t tries_ = 0;
  Duration timeout_{};
  Time give_up_at_ = kNever;
};

}  // namespace rpc::detail
