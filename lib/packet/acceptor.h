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
#include "lib/packet/spreader.h"
#include "lib/packet/wire.h"
#include "librpc/status.h"

namespace rpc::detail {

/// Until a cookie comes back, it sends no more bytes than it was sent, and keeps nothing but what
/// a `Spreader` remembers.
class Acceptor {
 public:
  using NewLink = absl::AnyInvocable<Link&()>;
  using Authorizer = absl::AnyInvocable<bool(const PeerIdentity&)>;

  Acceptor(LinkContext& context, Secrets& secrets, NewLink new_link)
      : context_(context), secrets_(secrets), new_link_(std::move(new_link)) {}

  /// Takes a Hello or an Open that came in a datagram of `size` bytes.
  wire::Verdict receive(const wire::Handshake& message, std::size_t size, const Route& route);

  /// Until this is called, the endpoint is only a client. Any thread.
  void listen() { is_listening_ = true; }

  /// While it is paused it answers no handshake, so its peers wait as for one that is not polled.
  void set_paused(bool is_paused) { is_paused_ = is_paused; }

  /// Makes this the endpoint whose address stands for a group, and returns the group's id. It is
  /// the first of `members`, each of which must then `join`.
  std::uint64_t lead(const std::vector<Spreader::Member>& members);
  void join(std::uint64_t group) {
    group_ = group;
    listen();
  }
  bool is_in_group() const { return group_.has_value(); }

  /// It is asked about every peer, authenticated or not, and must not throw.
  void set_authorizer(std::shared_ptr<Authorizer> authorizer) {
    authorizer_ = std::move(authorizer);
  }
  Cause objection_to(const PeerIdentity& identity);

  /// Counts and logs a refusal for reasons of security.
  void on_refused(const Route& route, const absl::Status& reason);

  void stop_accepting() { context_.intake->is_accepting = false; }
  bool is_accepting() const { return context_.intake->is_accepting; }
  bool is_full() const { return free_links() == 0; }

 private:
  /// Strangers have a bound of their own, so those that fail take no place from others.
  std::size_t free_links() const {
    const std::size_t limit = context_.config.max_links;
    return limit - std::min(limit, context_.links.size() - context_.exchanges.stranger_count());
  }
  Cause objection_to(const wire::Handshake& message, const Route& route);
  /// Returns whether it sent the Hello on to another member of the group.
  bool redirect(const wire::Handshake& hello, std::uint64_t cookie, bool has_room,
                const Route& route);
  void warn_of_return(const wire::Handshake& hello, const Route& route);
  void refuse(const wire::Handshake& message, Cause cause, const Route& route);
  bool make_room_for_stranger(PeerId peer);
  void reply(const wire::Handshake& request, wire::Handshake answer, std::size_t size,
             const Route& route);

  LinkContext& context_;
  Secrets& secrets_;
  NewLink new_link_;
  std::shared_ptr<Authorizer> authorizer_;
  std::atomic<bool> is_listening_ = false;
  bool is_paused_ = false;
  std::optional<std::uint64_t> group_;
  /// Null unless this is the first of a group.
  std::unique_ptr<Spreader> spreader_;
  LogLimiter returned_log_;
  std::map<Cause, LogLimiter> refusal_logs_;
};

}  // namespace rpc::detail
