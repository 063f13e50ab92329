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

#include "lib/packet/agreement.h"
#include "lib/packet/candidates.h"
#include "lib/packet/detour.h"
#include "lib/packet/link_context.h"
#include "lib/packet/wire.h"

namespace rpc::detail {

class Dialer;

/// The handshakes with one address. Only a few run at once, so that opening many links does not
/// overrun the peer, and no address waits for another.
struct DialQueue {
  std::uint32_t running = 0;
  List<Dialer, DialQueue> waiting;
  Time last_success_at;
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

  /// Resolves and retries. An error ends the link.
  absl::Status run_timers(Time now);

  void transmit();

  /// Whether a Challenge, Redirect, Accept or Refuse answers this handshake.
  bool is_answered_by(const wire::Handshake& message) const;

  /// The handshake's end. The keys are null if the link does not seal.
  struct Result {
    Agreement agreement;
    std::unique_ptr<LinkKeys> keys;
  };
  /// Nothing while the handshake goes on. An error ends the link.
  using Outcome = absl::StatusOr<std::optional<Result>>;

  Outcome receive(const wire::Handshake& message);
  wire::Verdict receive_crypto(const wire::PacketHeader& header, Bytes payload);
  Outcome run_key_exchange();

  /// For a packet with this link's id, which may be meant for a link from before a restart. If it
  /// returns true, this link will never use the token, so a Reset for it gives nothing away.
  bool renounce(std::uint64_t peer_token);

 private:
  static constexpr std::uint32_t kMaxRunning = 32;
  /// A sound peer has one token for each of this id's earlier links. Those that find no room here
  /// learn of the restart when the handshake ends, or by their timeouts.
  static constexpr std::size_t kMaxRenounced = 8;

  /// Each candidate's nonce is this much higher than the last, so an answer shows whose it is.
  static constexpr std::uint64_t kNonceStep = std::uint64_t{1} << 32;

  bool has_renounced(std::uint64_t peer_token) const;
  bool has_turn() const { return !is_linked(); }
  bool is_path_narrow() const;
  void offer_less();
  void start_afresh();
  void follow(const wire::Handshake& redirect, Time now);
  void go_back(bool was_reached);
  void on_moved();
  absl::Status resolve();
  absl::Status give_up() const;
  absl::Status refusal(const wire::Handshake& message) const;
  Outcome on_accept(const Agreement& agreement);
  Result succeed(const Agreement& agreement, std::unique_ptr<LinkKeys> keys);
  void on_progress();
  void send(wire::Handshake message, std::uint32_t size, std::size_t candidate = 0);
  void retry_later(Time now, Duration longest);

  Link& link_;
  LinkContext& context_;
  DialQueues& destinations_;
  DialQueues::value_type& destination_;
  std::uint64_t nonce_;
  /// The largest datagram, which it lowers while only the small messages get through.
  std::uint16_t offered_bytes_;
  Candidates candidates_;
  Detour detour_;
  /// The best candidate's, and after an answer the winner's.
  std::optional<Route> route_;
  /// Set in the first pass, since the application may not poll for a while after connecting.
  Time started_at_ = kNever;
  Time retry_at_;
  Time last_try_at_ = kNever;
  Duration back_off_{};
  bool wants_open_ = false;
  /// Whether it has told an Open to wait.
  bool is_peer_busy_ = false;

  /// The clock in the last Hello, until that is answered.
  std::optional<std::uint32_t> unanswered_hello_;
  /// How many of the latest Hellos in a row were answered.
  std::uint32_t answered_hellos_ = 0;
  std::uint64_t cookie_ = 0;
  std::uint16_t datagram_bytes_ = 0;
  Duration rtt_ = Duration::max();
  Time first_open_at_ = kNever;

  std::string server_name_;
  std::unique_ptr<KeyExchange> exchange_;
  std::vector<std::uint64_t> renounced_;
};

}  // namespace rpc::detail
