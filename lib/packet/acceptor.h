// The acceptor's side of the handshake.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstddef>
#include <utility>

#include "lib/packet/link_context.h"
#include "lib/packet/secrets.h"
#include "lib/packet/wire.h"
#include "librpc/status.h"

namespace rpc::detail {

/// Keeps nothing until a cookie comes back, and never sends more bytes than it was sent.
class Acceptor {
 public:
  using NewLink = absl::AnyInvocable<Link&()>;

  Acceptor(LinkContext& context, Secrets& secrets, NewLink new_link)
      : context_(context), secrets_(secrets), new_link_(std::move(new_link)) {}

  /// Takes a Hello or an Open that came in a datagram of `size` bytes.
  wire::Verdict receive(const wire::Handshake& message, std::size_t size, const Route& route);

  void stop_accepting() { is_accepting_ = false; }
  bool is_accepting() const { return is_accepting_; }
  bool is_full() const { return context_.links.size() >= context_.config.max_links; }

 private:
  Cause objection_to(const wire::Handshake& message) const;
  void reply(const wire::Handshake& request, wire::Handshake answer, std::size_t size,
             const Route& route);

  LinkContext& context_;
  Secrets& secrets_;
  NewLink new_link_;
  bool is_accepting_ = true;
};

}  // namespace rpc::detail
