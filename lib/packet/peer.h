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

/// Its links keep it up to date. With it, opening more links gains an endpoint nothing.
struct Peer {
  Peer(const Route& to, PeerId peer) : route(to), id(peer) {}

  bool has_several_links() const { return links > 1; }

  const Route route;
  /// That of the route which its links had when they opened.
  const PeerId id;
  std::uint32_t links = 0;
  /// Whether `backlog_bytes` is over its bound, so that payloads from this peer are declined.
  bool is_backlogged = false;
  /// Its one link in the endpoint's queue of those that are ready to send, and the others.
  Link* first_ready = nullptr;
  List<Link, ReadyTag> other_ready;
  /// The send buffers of the accepted links that have more than they can send.
  std::size_t backlog_bytes = 0;

  PathMtu mtu;
  /// Null until it sends a piece.
  std::unique_ptr<Reassembler> pieces;

  /// The rest is used only while it has several links.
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
