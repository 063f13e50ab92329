// A hand-driven peer, and a server that keeps the payloads that it is sent.
#pragma once

#include <vector>

#include "tests/behaviour/raw_peer.h"
#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {

using Packet = std::vector<Frame>;

struct FragmentsBed : Testbed {
  explicit FragmentsBed(const Setup& setup = {}) : Testbed(setup) {
    server->serve(kSink, {});
    server->serve(kSink, [this](Request request) {
      payloads.emplace_back(request.payload().begin(), request.payload().end());
      request.respond();
    });
    peer.connect();
  }

  /// The packets reach the server together.
  void send_burst(const std::vector<Packet>& burst) {
    for (const Packet& frames : burst)
      network.inject(peer.host(), *server.host, data_packet(peer.next_header(), frames));
    peer.receive();
  }

  RawPeer peer{*this, server};
  std::vector<Buffer> payloads;
};

}  // namespace rpc::test::behaviour
