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
#include "lib/packet/agreement.h"
#include "lib/packet/crypto_stream.h"
#include "lib/packet/packet_protection.h"
#include "lib/security/tls_session.h"
#include "lib/time/alarm.h"
#include "lib/time/loop_clock.h"
#include "librpc/status.h"

namespace rpc::detail {

class KeyExchange;
class Link;
struct LinkContext;
struct StrangerTag;

/// What a key exchange leaves with its link.
struct LinkKeys {
  PacketProtection protection;
  /// What the peer will show in a Reset, once it no longer has the keys.
  wire::ResetProof peer_reset_proof;
  std::shared_ptr<const PeerIdentity> peer_identity;
};

/// An endpoint's key exchanges. It bounds the time that they take from one pass, and the memory
/// that peers can hold before they have proved anything. Peers get fair shares of both.
class KeyExchangeQueue {
 public:
  static constexpr std::size_t kMaxStrangers = 1024;

  explicit KeyExchangeQueue(Alarm& alarm) : alarm_(alarm) {}

  Time next_run() const { return runnable_.empty() ? kNever : rests_until_; }

  /// Has `run(KeyExchange&)` take one step, if one is due. That lasts as long as thousands of
  /// calls.
  void run_one(LoopClock& clock, absl::FunctionRef<void(KeyExchange&)> run);
  void make_runnable(KeyExchange& exchange);

  /// A stranger is a peer that was accepted and is not yet authenticated.
  void add_stranger(KeyExchange& exchange);
  void remove_stranger(KeyExchange& exchange);
  std::size_t stranger_count() const { return places_.used(); }
  bool has_room_for_stranger(PeerId peer) const { return places_.has_room(peer); }
  /// There must be one.
  KeyExchange& oldest_stranger() { return strangers_.front(); }

  /// For an exchange that is being destroyed.
  void remove(KeyExchange& exchange);

 private:
  FairQueue<KeyExchange> runnable_;
  List<KeyExchange, StrangerTag> strangers_;
  FairQuota places_{kMaxStrangers};
  Time rests_until_;
  Alarm& alarm_;
};

/// Runs TLS, and then each side sends a wire::Confirmation inside it. Receiving only stores bytes:
/// the costly work waits for its turn in the KeyExchangeQueue.
class KeyExchange : public FairQueueNode, public ListNode<StrangerTag> {
 public:
  /// Why an acceptor refuses a peer that has proved who it is, or `Cause::kNone`.
  using Objection = absl::FunctionRef<Cause(const PeerIdentity&)>;

  /// Only an initiator uses `server_name`.
  KeyExchange(Link& link, LinkContext& context, const Agreement& agreement,
              std::string server_name);
  ~KeyExchange();

  Link& link() const { return link_; }
  const Agreement& agreement() const { return agreement_; }
  Time started_at() const { return started_at_; }
  /// For the queue, in which all steps count alike.
  static std::uint64_t cost() { return 1; }

  /// Takes a kCrypto packet, and returns whether the exchange has moved on.
  bool receive(const wire::PacketHeader& header, Bytes payload);

  /// For the initiator's timer.
  void retry();

  /// Returns the keys when it is over, and null before that. An acceptor's exchange must outlast
  /// even an error, since the initiator may ask for the last packet again.
  absl::StatusOr<std::unique_ptr<LinkKeys>> run(Objection objection_to);

 private:
  absl::StatusOr<std::unique_ptr<LinkKeys>> advance(Objection objection_to);
  void confirm(Cause verdict);
  bool agrees_with(const wire::Confirmation& confirmation) const;
  wire::Offer own_offer() const;
  wire::Offer peer_offer() const;
  wire::Limits with_agreed_size(wire::Limits limits) const;
  void send(Bytes datagram) const;

  Link& link_;
  LinkContext& context_;
  const Agreement agreement_;
  const Time started_at_;
  std::string server_name_;
  CryptoStream stream_;
  /// It exists from the first run to the last, since it takes tens of kilobytes.
  std::optional<TlsSession> tls_;
  bool is_established_ = false;
  bool is_over_ = false;
};

}  // namespace rpc::detail
