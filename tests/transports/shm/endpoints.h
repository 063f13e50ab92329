// Endpoints of one process and one thread, for the tests of direct transfers.
#pragma once

#include <deque>
#include <optional>

#include "librpc/endpoint.h"
#include "tests/support/bare_transport.h"
#include "tests/support/lent_memory.h"

namespace rpc::test::shm_direct {

inline constexpr MethodId kHold = 1;
inline constexpr std::size_t kLarge = 3 << 20;

inline Endpoint make_endpoint(SettingTexts settings = {}) {
  settings.emplace("hugepages", "off");
  return must(
      Endpoint::create({.transport = "shm", .peer_timeout_ms = 60'000, .settings = settings}));
}

class Endpoints {
 protected:
  Endpoints() { serve(*server); }

  void serve(Endpoint& endpoint, const ServeOptions& options = {}) {
    endpoint.serve(kHold, {});
    endpoint.serve(kHold, [this](Request request) { held.push_back(std::move(request)); }, options);
  }

  void place_bodies() {
    serve(*server, {.place_body = [this](const IncomingBody& body) {
      return memory.destination(body.size, 100'001);
    }});
  }

  void poll() {
    for (auto* const endpoint : {&client, &server, &other}) {
      if (*endpoint) (*endpoint)->poll();
    }
  }

  void run_until(absl::FunctionRef<bool()> done) {
    REQUIRE(eventually([&] { return poll(), done(); }));
  }

  /// Sends a body, and returns it as its handler sees it. The call has then ended.
  Body deliver(const Session& on, const Body& body) {
    bool has_ended = false;
    must(on.call(kHold, Bytes(), {.body = &body}, [&](const Response&) { has_ended = true; }));
    run_until([&] { return !held.empty(); });
    Body arrived = held.front().body();
    held.clear();
    run_until([&] { return has_ended; });
    return arrived;
  }

  RegisteredMemory allocate_pattern(std::size_t size, std::uint64_t seed = 0) {
    RegisteredMemory shared = must(session.allocate_shared(size));
    fill_pattern(shared.bytes(), seed);
    return shared;
  }

  LentMemory memory;
  std::deque<Request> held;
  std::optional<Endpoint> server = make_endpoint();
  std::optional<Endpoint> client = make_endpoint();
  std::optional<Endpoint> other;
  Session session = client->connect(server->address());
};

}  // namespace rpc::test::shm_direct
