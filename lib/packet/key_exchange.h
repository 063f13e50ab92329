// The part of a handshake that authenticates the peer and agrees on keys.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "lib/base/fair_queue.h"
#include "lib/base/fair_share.h"
#include "lib/base/list.h"
#include "lib/packet/crypto_stream.h"
#include "lib/packet/negotiated_parameters.h"
#include "lib/packet/packet_protection.h"
#include "lib/security/tls_session.h"
#include "lib/time/alarm.h"
#include "lib/time/loop_clock.h"
#include "librpc/status.h"

namespace rpc::detail {

class KeyExchange;
class Link;
struct LinkContext;
struct UnauthenticatedTag;

/// The result of a key exchange, which the link keeps.
struct LinkKeys {
  PacketProtection protection;
  /// The value that authenticates a Reset from the peer after it has lost its keys.
  wire::StatelessResetToken peer_reset_token;
  std::shared_ptr<const PeerIdentity> peer_identity;
};

/// Schedules an endpoint's key exchanges. It bounds their time in each loop pass, and the memory
/// that unauthenticated peers can hold. Peers get fair shares of both.
class KeyExchangeQueue {
 public:
  static constexpr std::size_t kMaxUnauthenticated = 1024;

  explicit KeyExchangeQueue(Alarm& alarm) : alarm_(alarm) {}

  Time next_run() const { return runnable_.empty() ? kNever : next_step_at_; }

  /// Calls `run` for at most one exchange, since one TLS step costs as much as thousands of calls.
  void run_one(LoopClock& clock, absl::FunctionRef<void(KeyExchange&)> run);
  void make_runnable(KeyExchange& exchange);

  /// These track the accepted links whose peers have not authenticated yet.
  void add_unauthenticated(KeyExchange& exchange);
  void remove_unauthenticated(KeyExchange& exchange);
  std::size_t unauthenticated_count() const { return quota_.used(); }
  bool has_room_for_unauthenticated(PeerId peer) const { return quota_.has_room(peer); }
  /// Requires at least one unauthenticated link.
  KeyExchange& oldest_unauthenticated() { return unauthenticated_.front(); }

  /// Called when `exchange` is destroyed.
  void remove(KeyExchange& exchange);

 private:
  FairQueue<KeyExchange> runnable_;
  List<KeyExchange, UnauthenticatedTag> unauthenticated_;
  FairQuota quota_{kMaxUnauthenticated};
  Time next_step_at_;
  Alarm& alarm_;
};

/// Runs the TLS handshake, and then exchanges a wire::Confirmation over TLS. `receive` only buffers
/// bytes, and the KeyExchangeQueue schedules the expensive work.
class KeyExchange : public FairQueueNode, public ListNode<UnauthenticatedTag> {
 public:
  /// Returns why an acceptor refuses an authenticated peer, or `Cause::kNone`.
  using RefusalCheck = absl::FunctionRef<Cause(const PeerIdentity&)>;

  /// Only an initiator uses `server_name`.
  KeyExchange(Link& link, LinkContext& context, const NegotiatedParameters& negotiated,
              std::string server_name);
  ~KeyExchange();

  Link& link() const { return link_; }
  const NegotiatedParameters& negotiated() const { return negotiated_; }
  Time started_at() const { return started_at_; }
  /// The FairQueue charges every step the same.
  static std::uint64_t cost() { return 1; }

  /// Handles a kCrypto packet, and returns whether the exchange made progress.
  bool receive(const wire::PacketHeader& header, Bytes payload);

  /// Retransmits, and asks the peer to do so too. Only the initiator calls it.
  void retry();

  /// Returns the keys once the exchange is complete, and null before that. An acceptor must keep
  /// the exchange even after an error, since its last packet may need retransmitting.
  absl::StatusOr<std::unique_ptr<LinkKeys>> run(RefusalCheck refusal_cause);

 private:
  absl::StatusOr<std::unique_ptr<LinkKeys>> advance(RefusalCheck refusal_cause);
  void confirm(Cause verdict);
  bool agrees_with(const wire::Confirmation& confirmation) const;
  wire::Offer own_offer() const;
  wire::Offer peer_offer() const;
  wire::Limits with_agreed_size(wire::Limits limits) const;
  void send(Bytes datagram) const;

  Link& link_;
  LinkContext& context_;
  const NegotiatedParameters negotiated_;
  const Time started_at_;
  std::string server_name_;
  CryptoStream stream_;
  /// Takes tens of kilobytes, so it exists only from the first `run` to the last.
  std::optional<TlsSession> tls_;
  bool is_established_ = false;
  bool is_over_ = false;
};

}  // namespace rpc::detail
