// Usage: large_calls BODY_BYTES
//
// What count_read_instructions.sh counts: calls on roce, one at a time, each with a body that goes
// from registered memory to the server's pool. Both endpoints are on one thread. It prints their
// number.
#include <iostream>
#include <string>
#include <vector>

#include "librpc/rpc.h"

namespace {

constexpr rpc::MethodId kStore = 1;
constexpr int kWarmUpCalls = 2;
constexpr int kCountedCalls = 4;

rpc::Endpoint open() {
  return rpc::Endpoint::create({.address = "roce://127.0.0.1:0",
                                .peer_timeout_ms = 60'000,
                                .read_environment = false})
      .value();
}

struct Load {
  /// It ends when the body's memory is free again.
  void call() {
    int awaited = 2;
    {
      const rpc::Body body(memory, [&awaited] { --awaited; });
      const auto on_done = [&awaited](const rpc::Response& response) {
        if (!response.ok()) std::cerr << response.status() << '\n';
        --awaited;
      };
      if (!session.call(kStore, rpc::as_bytes("key"), {.body = &body}, on_done).ok()) {
        throw std::runtime_error("a call was refused");
      }
    }
    while (awaited != 0) {
      client.poll();
      server.poll();
    }
  }

  std::vector<std::byte> memory;
  rpc::Endpoint server = open();
  rpc::Endpoint client = open();
  rpc::Session session = client.connect(server.address());
  rpc::RegisteredMemory registered = client.register_memory(memory).value();
};

}  // namespace

/// Callgrind finds this by its name.
extern "C" [[gnu::noinline]] void counted_calls(void* load) {
  for (int call = 0; call < kCountedCalls; ++call) static_cast<Load*>(load)->call();
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: large_calls BODY_BYTES");
  Load load{.memory = std::vector<std::byte>(std::stoul(argv[1]))};
  load.server.serve(kStore, [](rpc::Request request) { request.respond(); });
  for (int call = 0; call < kWarmUpCalls; ++call) load.call();
  counted_calls(&load);
  if (load.server.counters().direct_transfers != kWarmUpCalls + kCountedCalls) {
    throw std::runtime_error("a body did not go by RDMA READ");
  }
  std::cout << kCountedCalls << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
