// A testbed whose bodies lie in memory that is watched, and that may have direct transfers.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <utility>

#include "tests/behaviour/testbed.h"
#include "tests/support/fake_direct.h"
#include "tests/support/lent_memory.h"

namespace rpc::test::behaviour {

/// Answers with the header and the body that it was sent.
inline constexpr MethodId kEchoBody = 20;

/// What the endpoints use while they are destroyed.
struct BodiesState {
  LentMemory memory;
  FakeFabric fabric;
  std::deque<std::optional<Response>> responses;
  std::size_t placements = 0;
  /// Whether the last body that `kEchoBody` got lay in `memory`.
  bool was_placed = false;
};

struct BodiesBed : BodiesState, Testbed {
  explicit BodiesBed(const Setup& setup = {}, bool has_direct_transfers = false) : Testbed(setup) {
    if (has_direct_transfers) {
      add_direct_transfers(server);
      add_direct_transfers(client);
    }
    server->serve(kEchoBody, echo_body());
  }

  /// Restarts the node.
  void add_direct_transfers(Node& node) {
    node.host->stop();
    node.host->wrap_transports([this](auto inner) { return fabric.wrap(std::move(inner)); });
    node.start();
  }

  Handler echo_body() {
    return [this](Request request) {
      ++server.handled;
      was_placed = memory.holds(request.body());
      request.response_body() = request.body();
      request.respond(request.payload());
    };
  }

  /// Places each body in `memory`, with room to spare.
  ServeOptions placing(std::size_t piece = 3000) {
    return {.place_body = [this, piece](const IncomingBody& body) {
      ++placements;
      return memory.destination(body.size + 7, piece);
    }};
  }

  /// Starts a call whose body is `pattern(size)`, and whose response may land in `room` bytes.
  template <typename Target>
  std::optional<Response>& send(const Target& target, MethodId method, std::size_t size,
                                std::size_t room = 0, CallOptions options = {}, Bytes header = {}) {
    const Body body = memory.body(pattern(size), piece_bytes);
    const Destination destination = memory.destination(room, piece_bytes);
    options.body = &body;
    options.response_body = &destination;
    std::optional<Response>& response = responses.emplace_back();
    last_call = must(target.call(method, header, options,
                                 [&response](Response arrived) { response = std::move(arrived); }));
    return response;
  }

  Ending await(const std::optional<Response>& response) {
    run_until([&] { return response.has_value(); });
    return {response->cause(), response->execution()};
  }

  bool is_echoed(const std::optional<Response>& response, std::size_t size) {
    return await(response) == kSuccess && same_bytes(contents_of(response->body()), pattern(size));
  }

  /// Lets go of every request and response, and checks that all memory came back unharmed.
  void check_memory() {
    server.held.clear();
    network.run_for(10s);
    responses.clear();
    check_nothing_left();
    CHECK(memory.audit() == "");  // NOLINT(readability-container-size-empty): shows the text.
    CHECK((fabric.exposed.empty() && !fabric.has_exposure_changed));
  }

  std::size_t piece_bytes = 1000;
  CallId last_call;
};

}  // namespace rpc::test::behaviour
