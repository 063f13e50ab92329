// Calls to an rpc::Server: through a Channel on the caller's endpoint, through a Session for
// comparison, or as blocking calls on a Channel with default settings and a thread of its own. It
// also times calls whose bodies lie in shared memory.
#include <librpc/rpc.h>
#include <librpc/typed.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "benchmarks/peers/echo.h"

namespace rpc::peers {
namespace {

constexpr MethodInfo kEcho{1, "Echo"};
constexpr Method<Empty, std::uint64_t> kBodiesBorrowed{2, "BodiesBorrowed"};
constexpr CallOptions kOptions{.timeout = std::chrono::seconds(5)};

void check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

template <typename T>
T checked(absl::StatusOr<T> result) {
  check(result.status());
  return *std::move(result);
}

void serve_echo(const Job& job, const Announce& announce) {
  Server server = checked(
      Server::create({.address = job.transport + "://127.0.0.1:0", .endpoint = {.wait = "spin"}}));
  server.serve(kEcho, [](Request request) { request.respond(request.payload()); });
  serve(server, kBodiesBorrowed,
        [&server](Empty) { return server.stats().counters.bodies_borrowed; });
  check(server.start());
  announce(server.addresses().front());
  server.wait();
}

/// Each response starts the next call.
template <typename Target>
class Window {
 public:
  Window(Target target, const Job& job) : target_(std::move(target)), payload_(job.message_bytes) {
    for (std::size_t call = 0; call < job.in_flight; ++call) start_call();
  }

  void measure(Endpoint& endpoint, Meter& meter) {
    meter.count([&] {
      endpoint.poll();
      return std::exchange(completed_, 0);
    });
    is_over_ = true;
    endpoint.shutdown(std::chrono::seconds(1)).IgnoreError();
  }

 private:
  void start_call() {
    const auto call = target_.call(kEcho, payload_, kOptions, [this](const Response& response) {
      if (is_over_) return;
      if (!response.ok()) check(response.status());
      ++completed_;
      start_call();
    });
    if (!call.ok()) check(call.status());
  }

  Target target_;
  std::vector<std::byte> payload_;
  std::size_t completed_ = 0;
  bool is_over_ = false;
};

// The server echoes the header and does not read the body, so this times only its transfer.
void time_shared_bodies(const Job& job, const std::string& address, Meter& meter) {
  Endpoint endpoint = checked(Endpoint::create({.transport = job.transport, .wait = "spin"}));
  const Session session = endpoint.connect(address);
  const RegisteredMemory memory = checked(session.allocate_shared(job.bulk_bytes));
  std::ranges::fill(memory.bytes(), std::byte{1});
  const Body body(memory.bytes());
  const CallOptions options{.timeout = kOptions.timeout, .body = &body};
  const std::vector<std::byte> header(job.message_bytes);
  std::uint64_t calls = 0;
  meter.time_each([&] {
    check(session.call_and_wait(kEcho.id, header, options).status());
    ++calls;
  });
  const std::uint64_t borrowed = checked(call_and_wait(session, kBodiesBorrowed, {}, kOptions));
  if (borrowed != calls) {
    throw std::runtime_error("the server borrowed " + std::to_string(borrowed) + " of " +
                             std::to_string(calls) + " bodies");
  }
}

void drive_echo(const Job& job, const std::string& address, Meter& meter) {
  if (job.client == "shared") return time_shared_bodies(job, address, meter);
  if (job.client == "blocking") {
    const Channel channel = checked(Channel::create(address));
    const std::vector<std::byte> payload(job.message_bytes);
    return meter.time_each(
        [&] { check(channel.call_and_wait(kEcho, payload, kOptions).status()); });
  }
  if (job.test != Test::kRate)
    throw std::runtime_error("only --client blocking has a latency test");
  Endpoint endpoint = checked(Endpoint::create({.transport = job.transport, .wait = "spin"}));
  if (job.client == "session")
    return Window(endpoint.connect(address), job).measure(endpoint, meter);
  Window(checked(Channel::create(endpoint, address)), job).measure(endpoint, meter);
}

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) {
  return rpc::peers::run_echo(argc, argv, {rpc::peers::serve_echo, rpc::peers::drive_echo});
}
