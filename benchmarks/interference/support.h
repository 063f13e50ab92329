// Shared by the benchmarks that run a server and a client on two threads.
#pragma once

#include <absl/strings/str_format.h>
#include <librpc/rpc.h>

#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>

namespace rpc::interference {

constexpr MethodId kEcho = 1;

inline void check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

/// It serves `kEcho`, and takes its other settings from LIBRPC_*.
inline Endpoint make_endpoint() {
  absl::StatusOr<Endpoint> endpoint = Endpoint::create({.address = "127.0.0.1:0"});
  check(endpoint.status());
  endpoint->serve(kEcho, [](Request request) { request.respond(request.payload()); });
  return *std::move(endpoint);
}

inline std::jthread run_on_thread(Endpoint& server) {
  return std::jthread([&server](const std::stop_token& token) {
    server.adopt();
    const std::stop_callback stop(token, [&server] { server.stop(); });
    server.run();
  });
}

inline void time_echo(const Endpoint& client, const Session& session, Histogram& latency) {
  const Time start = client.now();
  check(session.call_and_wait(kEcho, as_bytes("ping")).status());
  latency.record(client.now() - start);
}

inline double us_at(const Histogram& histogram, double fraction) {
  return std::chrono::duration<double, std::micro>(histogram.quantile(fraction)).count();
}

inline void print_latencies(const Histogram& alone, const Histogram& meanwhile) {
  absl::PrintF("short calls alone:      p50 %.2f us, p99 %.2f us\n", us_at(alone, 0.5),
               us_at(alone, 0.99));
  absl::PrintF("short calls meanwhile:  p50 %.2f us, p99 %.2f us\n", us_at(meanwhile, 0.5),
               us_at(meanwhile, 0.99));
}

}  // namespace rpc::interference
