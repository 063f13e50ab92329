// The acceptor's side of the handshake.
#pragma once

#include <absl/functional/any_invocable.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lib/base/log.h"
#include "lib/packet/link_context.h"
#include "lib/packet/secrets.h"
#include "lib/packet/session_distributor.h"
#include "lib/packet/wire.h"
#include "librpc/status.h"

namespace rpc::detail {

/// Validates addresses with a cookie, like QUIC's Retry. Until the peer has echoed the cookie, no
/// reply is larger than its request, and only the `SessionDistributor` keeps any state.
class Acceptor {
 public:
  using NewLink = absl::AnyInvocable<Link&()>;
  using Authorizer = absl::AnyInvocable<bool(const PeerIdentity&)>;

  Acceptor(LinkContext& context, Secrets& secrets, NewLink new_link)
      : context_(context), secrets_(secrets), new_link_(std::move(new_link)) {}

  /// Handles a Hello or an Open that arrived in a datagram of `size` bytes.
  wire::Verdict receive(const wire::Handshake& message, std::size_t size, const Route& route);

  /// Until this is called, the endpoint is only a client. Any thread may call it.
  void listen() { is_listening_ = true; }

  /// A paused acceptor ignores handshakes, so peers retry as if the endpoint were not being polled.
  void set_paused(bool is_paused) { is_paused_ = is_paused; }

  /// Makes this endpoint the leader of a group, whose address clients dial, and returns the group's
  /// id. The leader is the first of `members`, each of which must then `join`.
  std::uint64_t lead(const std::vector<SessionDistributor::Member>& members);
  void join(std::uint64_t group) {
    group_ = group;
    listen();
  }
  bool is_in_group() const { return group_.has_value(); }

  /// The authorizer is called for every peer, authenticated or not, and must not throw.
  void set_authorizer(std::shared_ptr<Authorizer> authorizer) {
    authorizer_ = std::move(authorizer);
  }
  Cause refusal_cause(const PeerIdentity& identity);

  /// Counts and logs a refusal for reasons of security.
  void on_refused(const Route& route, const absl::Status& reason);

  void stop_accepting() { context_.accept_stats->is_accepting = false; }
  bool is_accepting() const { return context_.accept_stats->is_accepting; }
  bool is_full() const { return free_links() == 0; }

 private:
  /// Unauthenticated links have a separate limit, so failing handshakes do not use up `max_links`.
  std::size_t free_links() const {
    const std::size_t limit = context_.config.max_links;
    return limit -
           std::min(limit, context_.links.size() - context_.exchanges.unauthenticated_count());
  }
  Cause refusal_cause(const wire::Handshake& message, const Route& route);
  /// Returns whether the Hello was redirected to another member of the group.
  bool redirect(const wire::Handshake& hello, std::uint64_t cookie, bool has_room,
                const Route& route);
  void warn_of_return(const wire::Handshake& hello, const Route& route);
  void refuse(const wire::Handshake& message, Cause cause, const Route& route);
  bool make_room_for_unauthenticated(PeerId peer);
  void reply(const wire::Handshake& request, wire::Handshake answer, std::size_t size,
             const Route& route);

  LinkContext& context_;
  Secrets& secrets_;
  NewLink new_link_;
  std::shared_ptr<Authorizer> authorizer_;
  std::atomic<bool> is_listening_ = false;
  bool is_paused_ = false;
  std::optional<std::uint64_t> group_;
  /// Null unless this endpoint leads a group.
  std::unique_ptr<SessionDistributor> distributor_;
  LogLimiter returned_log_;
  std::map<Cause, LogLimiter> refusal_logs_;
};

}  // namespace rpc::detail
