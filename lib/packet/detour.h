// A handshake's visit to the port that a Redirect named.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// A handshake is redirected at most once. If that port does not take it, it goes back to the
/// address that it was given, and stays there.
class Detour {
 public:
  /// Whether a Redirect may be followed.
  bool is_allowed() const { return routing_ == wire::Routing::kAnywhere; }
  bool is_under_way() const { return routing_ == wire::Routing::kRedirected; }
  /// Whether it is under way, and that port has yet to answer.
  bool is_unanswered() const { return is_under_way() && !is_answered_; }

  void begin(const wire::Handshake& redirect, Duration rtt, Duration peer_timeout, Time now) {
    routing_ = wire::Routing::kRedirected;
    group_ = redirect.token;
    port_ = redirect.acceptor_link;
    // A thread that is only busy or descheduled should not lose its sessions to the first.
    constexpr Duration kLeastPatience = std::chrono::milliseconds(100);
    patience_ = std::min(kLeastPatience + 4 * rtt, peer_timeout / 2);
    give_up_at_ = now + patience_;
  }

  /// Whoever has sent a Challenge keeps the handshake.
  void on_challenge() {
    is_answered_ = true;
    if (is_allowed()) routing_ = wire::Routing::kStay;
  }

  /// The longest wait between tries that leaves room for enough of them.
  Duration retry_interval() const { return patience_ / (2 * kLeastTries); }
  void count_try() { ++tries_; }
  /// Counting the tries keeps an endpoint that was itself paused from blaming the port.
  bool is_overdue(Time now) const {
    return is_unanswered() && now >= give_up_at_ && tries_ >= kLeastTries;
  }

  /// `was_reached` says that the group does have the port, and only refused the session.
  void end(bool was_reached) {
    routing_ = was_reached ? wire::Routing::kStay : wire::Routing::kReturned;
  }

  /// A Hello that says where the handshake stands.
  wire::Handshake hello() const {
    return {.kind = wire::Kind::kHello,
            .cause = static_cast<std::uint8_t>(routing_),
            .token = group_,
            .acceptor_link = port_};
  }

 private:
  static constexpr std::uint32_t kLeastTries = 6;

  wire::Routing routing_ = wire::Routing::kAnywhere;
  bool is_answered_ = false;
  std::uint32_t port_ = 0;
  std::uint64_t group_ = 0;
  std::uint32_t tries_ = 0;
  Duration patience_{};
  Time give_up_at_ = kNever;
};

}  // namespace rpc::detail
