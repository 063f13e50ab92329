// The initiator's side of the handshake.
#pragma once

#include <absl/container/node_hash_map.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/packet/candidates.h"
#include "lib/packet/link_context.h"
#include "lib/packet/negotiated_parameters.h"
#include "lib/packet/redirect_state.h"
#include "lib/packet/wire.h"

namespace rpc::detail {

class Dialer;

/// The handshakes with one address. Only a few run at once, so that opening many links does not
/// overrun the peer. Each address has its own queue, so a slow one delays no other.
struct DialQueue {
  std::uint32_t running = 0;
  List<Dialer, DialQueue> waiting;
  Time last_success_at;
  Time last_timeout_at;
  absl::Status last_timeout;
};

using DialQueues = absl::node_hash_map<std::string, DialQueue>;

class Dialer : public ListNode<DialQueue> {
 public:
  Dialer(Link& link, LinkContext& context, DialQueues& destinations, std::string_view address,
         std::string server_name, std::uint64_t nonce);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  ~Dialer();

  const std::string& address() const { return destination_.first; }

  /// Resolves the address and retransmits when due. An error ends the link.
  absl::Status run_timers(Time now);

  void transmit();

  /// Whether a Challenge, Redirect, Accept or Refuse answers this handshake.
  bool is_answered_by(const wire::Handshake& message) const;

  /// A completed handshake. The keys are null if the link is not encrypted.
  struct Result {
    NegotiatedParameters negotiated;
    std::unique_ptr<LinkKeys> keys;
  };
  /// Empty while the handshake is in progress. An error ends the link.
  using Outcome = absl::StatusOr<std::optional<Result>>;

  Outcome receive(const wire::Handshake& message);
  wire::Verdict receive_crypto(const wire::PacketHeader& header, Bytes payload);
  Outcome run_key_exchange();

  /// Promises that this link will never use `peer_token`, which may belong to a link from before a
  /// restart. A Reset for that token then reveals no secret of this link. Returns false if it
  /// cannot promise that.
  bool retire_token(std::uint64_t peer_token);

 private:
  static constexpr std::uint32_t kMaxRunning = 32;
  /// A correct peer has one token for each earlier link with this id. Links beyond the limit learn
  /// of the restart when the handshake ends, or by their timeouts.
  static constexpr std::size_t kMaxRetiredTokens = 8;

  /// The candidates' nonces are this far apart, so a reply's nonce identifies its candidate.
  static constexpr std::uint64_t kNonceStep = std::uint64_t{1} << 32;

  bool is_token_retired(std::uint64_t peer_token) const;
  bool has_turn() const { return !is_linked(); }
  bool is_open_too_large() const;
  void lower_datagram_size();
  void restart_handshake();
  void follow(const wire::Handshake& redirect, Time now);
  void fall_back(bool was_reached);
  void on_moved();
  absl::Status resolve();
  absl::Status give_up() const;
  absl::Status refusal(const wire::Handshake& message) const;
  Outcome on_accept(const NegotiatedParameters& negotiated);
  Result succeed(const NegotiatedParameters& negotiated, std::unique_ptr<LinkKeys> keys);
  void on_progress();
  void send(wire::Handshake message, std::uint32_t size, std::size_t candidate = 0);
  void retry_later(Time now, Duration longest);

  Link& link_;
  LinkContext& context_;
  DialQueues& destinations_;
  DialQueues::value_type& destination_;
  std::uint64_t nonce_;
  /// The datagram size to offer. It is lowered while Hellos get through and padded Opens do not.
  std::uint16_t offered_bytes_;
  Candidates candidates_;
  RedirectState redirect_;
  /// The route of the first resolved candidate, or of the winner once one has answered.
  std::optional<Route> route_;
  /// Set by the first timer, since the application may not poll for a while after connecting.
  Time started_at_ = kNever;
  Time retry_at_;
  Time last_try_at_ = kNever;
  Duration back_off_{};
  bool wants_open_ = false;
  /// Whether the peer has answered an Open with `kOverloaded`.
  bool is_peer_busy_ = false;

  /// The timestamp of the last Hello, until that Hello is answered.
  std::optional<std::uint32_t> unanswered_hello_;
  /// How many of the latest Hellos in a row were answered.
  std::uint32_t answered_hellos_ = 0;
  std::uint64_t cookie_ = 0;
  std::uint16_t datagram_bytes_ = 0;
  Duration rtt_ = Duration::max();
  Time first_open_at_ = kNever;

  std::string server_name_;
  std::unique_ptr<KeyExchange> exchange_;
  std::vector<std::uint64_t> retired_tokens_;
};

}  // namespace rpc::detail
