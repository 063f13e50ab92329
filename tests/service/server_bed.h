// A simulated server with several threads, and clients for it.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "librpc/rpc.h"
#include "librpc/server.h"
#include "librpc/sim.h"
#include "tests/support/catch.h"

namespace rpc::test::server {

using namespace std::chrono_literals;

/// `kWhich` answers with the index of its thread.
enum : MethodId { kWhich = 1, kOne, kTwo, kThree };

/// The payload, or else the cause.
inline std::string outcome_of(const Response& response) {
  return std::string(response.ok() ? as_text(response.payload()) : to_string(response.cause()));
}

inline std::string ask(const Session& session, MethodId method, const CallOptions& options = {}) {
  return outcome_of(session.call_and_wait(method, Bytes(), options));
}

/// Declare what handlers and callbacks use before it.
class Bed {
 public:
  explicit Bed(const sim::NetworkOptions& options = {}, SettingTexts settings = {})
      : network(options), host(network.add_host()), settings_(std::move(settings)) {
    settings_.emplace("hugepages", "off");
  }

  /// It has yet to be started.
  Server& make_server(ServerOptions options) {
    options.endpoint.settings.merge(SettingTexts(settings_));
    options.endpoint.read_environment = false;
    Server& server = *must(host.start_server(options));
    server.on_each_thread([](ServerThread& thread) {
      thread.serve(kWhich, [name = std::to_string(thread.index())](Request request) {
        request.respond(as_bytes(name));
      });
    });
    return server;
  }

  Server& start_server(ServerOptions options) {
    Server& server = make_server(std::move(options));
    REQUIRE_OK(server.start());
    return server;
  }

  Endpoint& add_client() {
    last_client = &network.add_host();
    return *must(last_client->start({.settings = settings_, .read_environment = false}));
  }

  /// Sessions that have connected, one after another, so that they are on threads 0, 1, 2...
  std::vector<Session> connect_in_turn(Endpoint& client, std::size_t count) {
    std::vector<Session> sessions;
    while (sessions.size() < count) {
      const std::string thread = std::to_string(sessions.size());
      REQUIRE(ask(sessions.emplace_back(client.connect(host.address())), kWhich) == thread);
    }
    return sessions;
  }

  sim::Network network;
  sim::Host& host;
  sim::Host* last_client = nullptr;

 private:
  SettingTexts settings_;
};

/// Starts a call, whose outcome will be put in `outcome`.
inline void start_call(const Session& session, MethodId method, std::string& outcome,
                       const CallOptions& options = {}) {
  REQUIRE_OK(session.call(method, Bytes(), options, [&outcome](const Response& response) {
    outcome = outcome_of(response);
  }));
}

}  // namespace rpc::test::server
