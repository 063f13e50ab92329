// rpc-handshakes-bench: how fast sessions open, and what that costs the calls of an open one.
// The same client thread does both. It takes its settings from LIBRPC_*.
#include <iostream>
#include <vector>

#include "benchmarks/interference/support.h"

namespace rpc::interference {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRunTime = 2s;
constexpr std::size_t kOpeningAtOnce = 64;

void measure() {
  Endpoint server = make_endpoint();
  const std::string address = server.address();
  const std::jthread server_thread = run_on_thread(server);
  Endpoint client = make_endpoint();
  const Session session = client.connect(address);
  const auto time_echoes = [&](Histogram& latency, auto between) {
    for (const Time end = client.now() + kRunTime; client.now() < end; between()) {
      time_echo(client, session, latency);
    }
  };
  Histogram alone;
  time_echoes(alone, [] {});

  Histogram meanwhile;
  std::vector<Session> opening(kOpeningAtOnce);
  for (Session& each : opening) each = client.connect(address);
  std::size_t opened = 0;
  time_echoes(meanwhile, [&] {
    for (Session& each : opening) {
      if (each.state() == SessionState::kConnecting) continue;
      check(each.status());
      ++opened;
      each = client.connect(address);
    }
  });
  absl::PrintF("sessions opened and closed: %.0f a second\n",
               static_cast<double>(opened) / std::chrono::duration<double>(kRunTime).count());
  print_latencies(alone, meanwhile);
}

}  // namespace
}  // namespace rpc::interference

int main() try { rpc::interference::measure(); } catch (const std::exception& error) {
  std::cerr << "rpc-handshakes-bench: " << error.what() << '\n';
  return 1;
}
