// A hand-driven peer, and a server that keeps the payloads that it is sent.
#pragma once

#include <vector>

#include "tests/behaviour/raw_peer.h"
#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {

struct FragmentsBed : Testbed {
  explicit FragmentsBed(const Setup& setup = {}) : Testbed(setup) {
    server->serve(kSink, {});
    server->serve(kSink, [this](Request request) {
      payloads.emplace_back(request.payload().begin(), request.payload().end());
      request.respond();
    });
    peer.connect();
  }

  RawPeer peer{*this, server};
  std::vector<Buffer> payloads;
};

}  // namespace rpc::test::behaviour
