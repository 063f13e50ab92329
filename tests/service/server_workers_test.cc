// Workers that block in simulated time.
#include <algorithm>
#include <array>
#include <optional>

#include "tests/service/server_bed.h"
#include "tests/support/captured_log.h"

namespace rpc::test::server {
namespace {

TEST_CASE("a worker spends only its own time, and requests wait for a free one") {
  std::array<std::string, 3> outcomes;
  Bed bed;
  Endpoint& endpoint = *must(bed.host.start({.workers = 2}));
  endpoint.serve(kTwo, [](Request request) { request.respond(as_bytes("inline")); });
  endpoint.serve_on_workers(kOne, [&](Request request) {
    const Time started_at = endpoint.now();
    bed.host.stall(10ms);
    request.respond(as_bytes(std::to_string((endpoint.now() - started_at) / 1us)));
  });
  const Session session = bed.add_client().connect(endpoint.address());
  for (std::string& outcome : outcomes) start_call(session, kOne, outcome);
  bed.network.run_for(9ms);
  CHECK(ask(session, kTwo, {.timeout = 100us}) == "inline");
  CHECK(std::ranges::count(outcomes, "") == 3);
  bed.network.run_for(2ms);
  CHECK(std::ranges::count(outcomes, "10000") == 2);
  bed.network.run_for(10ms);
  CHECK(std::ranges::count(outcomes, "10000") == 3);
}

TEST_CASE("a worker's wait ends in simulated time, even if its endpoint is not polled") {
  Duration waited{};
  std::string nested;
  Bed bed;
  Endpoint& endpoint = *must(bed.host.start());
  endpoint.serve_on_workers(kOne, [&](Request request) {
    bed.host.stall(1ms);
    const Time started_at = endpoint.now();
    nested = ask(request.session(), kOne, {.timeout = 100ms});
    waited = endpoint.now() - started_at;
  });
  const Session session = bed.add_client().connect(endpoint.address());
  bed.network.schedule(500us, [&] { bed.host.stall(1s); });
  CHECK(ask(session, kOne) == "request_dropped");
  CHECK(nested == "deadline_exceeded");
  CHECK(waited >= 100ms);
  CHECK(waited < 200ms);
}

/// What the workers of a lossy run did, and when.
std::string trace_of_run(std::uint64_t seed) {
  constexpr int kCalls = 60;
  std::string trace;
  std::vector<std::string> outcomes(kCalls);
  Bed bed({.seed = seed, .faults = {.loss = 0.05, .reordering = 0.1}});
  Endpoint& backend = bed.add_client();
  backend.serve_on_workers(kOne, [host = bed.last_client](Request request) {
    host->stall(30us);
    request.respond(as_bytes("deep"));
  });
  Server& server = bed.make_server({.threads = 3});
  server.on_each_thread([&](ServerThread& thread) {
    const Session nested = thread.endpoint().connect(backend.address());
    thread.serve_on_workers(kOne, [&, nested](Request request) {
      const std::string answer = ask(nested, kOne);
      trace += std::to_string(thread.index()) + " at " +
               std::to_string(thread.endpoint().now().time_since_epoch().count()) + "\n";
      request.respond(as_bytes(answer));
    });
  });
  REQUIRE_OK(server.start());
  const std::vector<Session> sessions = bed.connect_in_turn(bed.add_client(), 3);
  for (int call = 0; call < kCalls; ++call) start_call(sessions[call % 3], kOne, outcomes[call]);
  bed.network.run_for(1s);
  CHECK(std::ranges::count(outcomes, "deep") == kCalls);
  return trace;
}

TEST_CASE("a run with workers that wait for each other replays from its seed") {
  const std::string trace = trace_of_run(1);
  for (int run = 0; run < 3; ++run) CHECK(trace_of_run(1) == trace);
  CHECK(trace_of_run(2) != trace);
}

TEST_CASE("blocked workers run to their ends when their host does, and no time passes") {
  int started = 0;
  std::vector<std::string> endings;
  std::vector<Request> held;
  std::array<std::string, 4> outcomes;
  std::optional<Bed> bed(std::in_place);
  sim::Host& host = bed->host;
  Endpoint& client = bed->add_client();
  client.serve(kOne, [&](Request request) { held.push_back(std::move(request)); });
  // No end of the server's host fails the calls on this one.
  const Session foreign = bed->add_client().connect(client.address());

  Server& server = bed->make_server({.threads = 2, .endpoint = {.workers = 3}});
  server.serve_on_workers(kOne, [&](Request request) {
    const int number = started++;
    if (number == 0) host.stall(1h);
    std::array<std::byte, 8> buffer{};
    const Session callee = number == 1 ? foreign : request.session();
    endings.push_back(ask(callee, kOne, {.response_buffer = buffer}));
    request.respond();
  });
  REQUIRE_OK(server.start());
  const Session session = bed->connect_in_turn(client, 2).back();
  for (std::string& outcome : outcomes) start_call(session, kOne, outcome);
  bed->network.run_for(1ms);
  REQUIRE(held.size() == 2);
  REQUIRE(endings.empty());

  const std::string end = GENERATE("stop", "crash", "network");
  if (end == "network") {
    bed.reset();
  } else {
    const Time ended_at = bed->network.now();
    end == "stop" ? host.stop() : host.crash();
    CHECK(bed->network.now() == ended_at);
    // The worker's buffer has gone, and the late answer must not be written there.
    for (Request& request : held) request.respond(as_bytes("too late"));
    bed->network.run_for(1ms);
  }
  CHECK(started == 3);
  std::ranges::sort(endings);
  CHECK(endings == std::vector<std::string>{"deadline_exceeded", "shutting_down", "shutting_down"});
}

TEST_CASE("a worker cannot run the network or stop a host") {
  const CapturedLog log;
  Bed bed;
  Endpoint& endpoint = *must(bed.host.start());
  endpoint.serve_on_workers(kOne, [&](const Request&) { bed.network.run_for(1ms); });
  endpoint.serve_on_workers(kTwo, [&](const Request&) { bed.host.stop(); });
  const Session session = bed.add_client().connect(endpoint.address());
  CHECK(ask(session, kOne) == "handler_threw");
  CHECK(ask(session, kTwo) == "handler_threw");
  CHECK_THAT(log.text(), has_text("use Network::schedule"));
}

}  // namespace
}  // namespace rpc::test::server
