// What the links to one other endpoint have in common.
#pragma once

#include <absl/container/node_hash_map.h>
#include <absl/hash/hash.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "lib/base/fair_share.h"
#include "lib/base/list.h"
#include "lib/packet/path_mtu.h"
#include "lib/packet/pieces.h"
#include "lib/packet/shared_window.h"
#include "librpc/transport.h"

namespace rpc::detail {

class Link;
struct ReadyTag;
struct SharedWindowTag;

inline PeerId peer_at(const Route& route) {
  return PeerId{absl::Hash<decltype(route.bytes)>()(route.bytes)};
}

/// State that the owners of the links to one peer share. It is destroyed with the Peer.
struct PeerAttachment {
  virtual ~PeerAttachment() = default;
};

/// The links maintain this state. It holds the per-peer limits, so that an endpoint gains no larger
/// share by opening more links.
struct Peer {
  Peer(const Route& to, PeerId peer) : route(to), id(peer) {}

  bool has_several_links() const { return links > 1; }

  const Route route;
  /// Derived from the route on which the links opened, and kept across a migration.
  const PeerId id;
  std::uint32_t links = 0;
  /// Whether `backlog_bytes` is over its bound, so that payloads from this peer are declined.
  bool is_backlogged = false;
  /// The peer's one link in the endpoint's ready queue, and the ready links that wait behind it.
  Link* first_ready = nullptr;
  List<Link, ReadyTag> other_ready;
  std::unique_ptr<PeerAttachment> attachment;
  /// The total size of the send buffers of accepted links that are blocked or unacknowledged.
  std::size_t backlog_bytes = 0;

  /// The earliest time for the next RTT sample on a link with little to send.
  Time sample_from;

  PathMtu mtu;
  /// Null until the first piece arrives from this peer.
  std::unique_ptr<Reassembler> pieces;

  /// The remaining fields are used only while the peer has several links.
  SharedWindow window;
  List<Link, SharedWindowTag> awaiting_window;
  Time heard_at;
};

class PeerTable {
 public:
  Peer& add_link(const Route& route, PeerId id) {
    Peer& peer = peers_.try_emplace({route.bytes, id}, route, id).first->second;
    ++peer.links;
    return peer;
  }

  void remove_link(Peer& peer) {
    if (&peer != &unknown && --peer.links == 0) peers_.erase(Key(peer.route.bytes, peer.id));
  }

  std::uint32_t links_to(const Route& route) const {
    const auto entry = peers_.find(Key(route.bytes, peer_at(route)));
    return entry != peers_.end() ? entry->second.links : 0;
  }

  /// The peer of every link that is still dialing.
  Peer unknown{Route(), PeerId()};

 private:
  using Key = std::pair<decltype(Route::bytes), PeerId>;

  absl::node_hash_map<Key, Peer> peers_;
};

}  // namespace rpc::detail
