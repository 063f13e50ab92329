// rpc-workers-bench: what blocked workers cost short calls, and what an idle server costs its host.
// A server and a client run on two threads. It takes its settings from LIBRPC_*.
#include <algorithm>
#include <chrono>
#include <ctime>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "benchmarks/interference/support.h"

namespace {

using namespace rpc::interference;
using namespace std::chrono_literals;

constexpr rpc::MethodId kBlock = 2;
constexpr rpc::Duration kHandlerTime = 20ms;
constexpr int kRounds = 25;

struct Batch {
  std::int64_t pending = 0;
  absl::Status status = {};
};

void measure_calls(rpc::Endpoint& client, const rpc::Session& session, std::int64_t workers) {
  rpc::Histogram alone;
  rpc::Histogram beside;
  rpc::Histogram batches;
  for (int round = 0; round < kRounds; ++round) {
    for (const rpc::Time end = client.now() + kHandlerTime; client.now() < end;)
      time_echo(client, session, alone);
    const rpc::Time start = client.now();
    // Shared, since the callbacks outlive this frame if an echo fails.
    const auto batch = std::make_shared<Batch>(Batch{.pending = workers});
    const auto on_done = [batch](const rpc::Response& response) {
      --batch->pending;
      batch->status.Update(response.status());
    };
    for (std::int64_t call = 0; call < workers; ++call) {
      check(session.call(kBlock, rpc::Bytes(), {}, on_done).status());
    }
    while (batch->pending > 0) time_echo(client, session, beside);
    batches.record(client.now() - start);
    check(batch->status);
  }
  absl::PrintF("%d requests that block for %d ms, on as many workers: median %.2f times that\n",
               workers, kHandlerTime / 1ms, us_at(batches, 0.5) / (kHandlerTime / 1us));
  print_latencies(alone, beside);
}

void measure_idling() {
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(1s);
  absl::PrintF("idle, with a session open: %.3f%% of a core\n",
               100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC);
}

}  // namespace

int main() try {
  rpc::Endpoint server = make_endpoint();
  server.serve_on_workers(kBlock, [](rpc::Request request) {
    std::this_thread::sleep_for(kHandlerTime);
    request.respond();
  });
  const std::vector<rpc::Setting> settings = server.settings();
  const rpc::Value workers = std::ranges::find(settings, "workers", &rpc::Setting::name)->value;
  const std::string address = server.address();
  const std::jthread server_thread = run_on_thread(server);

  rpc::Endpoint client = make_endpoint();
  const rpc::Session session = client.connect(address);
  measure_calls(client, session, std::get<std::int64_t>(workers));
  client.run_for(50ms);
  measure_idling();
} catch (const std::exception& error) {
  std::cerr << "rpc-workers-bench: " << error.what() << '\n';
  return 1;
}
