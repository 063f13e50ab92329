#include <librpc/rpc.h>
#include <librpc/sim.h>

#include <chrono>
#include <csignal>
#include <iostream>
#include <string>

using namespace std::chrono_literals;

namespace {

constexpr rpc::MethodInfo kEcho{1, "Echo"};
constexpr rpc::MethodInfo kCount{2, "Count"};

rpc::Server* running = nullptr;

}  // namespace

void count_on_each_thread(rpc::Server* server) {
  server->on_each_thread([](rpc::ServerThread& thread) {
    thread.serve(kCount, [count = 0](rpc::Request request) mutable {
      request.respond(rpc::as_bytes(std::to_string(++count)));
    });
  });
}

bool echoes_in_the_simulator() {
  rpc::sim::Network network;
  rpc::sim::Host& host = network.add_host();
  rpc::Server* server = host.start_server({.threads = 16}).value();
  server->serve_on_workers(kEcho, [&host](rpc::Request request) {
    host.stall(5ms);
    request.respond(request.payload());
  });
  if (!server->start().ok()) return false;
  const rpc::Session session = network.add_host().start().value()->connect(host.address());
  return session.call_and_wait(kEcho, rpc::Bytes()).ok();
}

int main() {
  auto server = rpc::Server::create({.address = "0.0.0.0:31850", .threads = 8});
  if (!server.ok()) {
    std::cerr << server.status() << '\n';
    return 1;
  }
  server->serve(kEcho, [](rpc::Request request) { request.respond(request.payload()); });
  if (!server->start().ok()) return 1;

  running = &*server;
  std::signal(SIGTERM, [](int) { running->stop(); });  // NOLINT(bugprone-signal-handler)
  server->wait();
  return server->shutdown(5s).ok() ? 0 : 1;
}
