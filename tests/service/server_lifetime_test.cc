// A server from its options to its shutdown.
#include <deque>
#include <stdexcept>

#include "librpc/builtins.h"
#include "tests/service/server_bed.h"
#include "tests/support/captured_log.h"
#include "tests/support/pattern.h"

namespace rpc::test::server {
namespace {

TEST_CASE("a bad option is named, and leaves the host free") {
  Bed bed;
  const auto error = [&](const ServerOptions& options) {
    return std::string(bed.host.start_server(options).status().message());
  };
  CHECK_THAT(error({.threads = 0}), has_text("threads is 0"));
  CHECK_THAT(error({.threads = 3, .first_thread_port = 65535}),
             has_text("first_thread_port is 65535"));
  CHECK_THAT(error({.threads = 3, .first_thread_port = 31849}),
             has_text("thread 2: host0:31850 is in use"));
  CHECK_THAT(error({.endpoint = {.workers = 0}}), has_text("workers"));
  bed.start_server({.threads = 2, .first_thread_port = 0});
  bed.connect_in_turn(bed.add_client(), 2);
  CHECK_THAT(error({}), has_text("is in use"));
  CHECK_FALSE(bed.host.start().ok());
}

TEST_CASE("a server answers nothing before it starts, and a set-up that throws ends it") {
  Bed bed;
  Server& server = bed.make_server({.threads = 3});
  server.on_each_thread([](ServerThread& thread) {
    if (thread.index() == 1) throw std::runtime_error("no database");
  });
  const Session session = bed.add_client().connect(server.address());
  bed.network.run_for(10ms);
  CHECK(session.state() == SessionState::kConnecting);
  CHECK_THAT(std::string(server.start().message()), has_text("thread 1 threw: no database"));
  server.wait();
  CHECK(ask(session, kWhich) == "peer_unreachable");
}

TEST_CASE("a server takes no session while its set-up waits for a call") {
  std::string outcome;
  Bed bed;
  Endpoint& backend = bed.add_client();
  backend.serve_on_workers(kOne, [&host = *bed.last_client](Request request) {
    host.stall(50ms);
    request.respond(as_bytes("snapshot"));
  });
  Server& server = bed.make_server({.threads = 2});
  server.on_each_thread([&](ServerThread& thread) {
    const std::string state = ask(thread.endpoint().connect(backend.address()), kOne);
    thread.serve(kOne, [state](Request request) { request.respond(as_bytes(state)); });
  });
  const Session session = bed.add_client().connect(server.address());
  start_call(session, kOne, outcome);
  REQUIRE_OK(server.start());
  REQUIRE(bed.network.run_until([&] { return !outcome.empty(); }, 5s));
  CHECK(outcome == "snapshot");
}

TEST_CASE("misusing a server throws, and does it no harm") {
  const CapturedLog log;
  Bed bed;
  Server& server = bed.make_server({.threads = 2});
  server.serve(kOne, [&](const Request&) { server.shutdown(1s).IgnoreError(); });
  server.serve_on_workers(kTwo, [&](const Request&) { server.shutdown(1s).IgnoreError(); });
  server.serve(kThree, [&](const Request&) { bed.host.crash(); });
  REQUIRE_OK(server.start());
  CHECK_THROWS_AS(server.start(), UsageError);
  CHECK_THROWS_AS(server.serve(kOne, {}), UsageError);
  CHECK_THROWS_AS(server.wait(), UsageError);
  const Session session = bed.connect_in_turn(bed.add_client(), 2).back();
  for (const MethodId method : {kOne, kTwo, kThree}) CHECK(ask(session, method) == "handler_threw");
  CHECK_THAT(log.text(),
             has_text("method 2: the handler threw: a Server cannot be shut down from"));
  CHECK_THAT(log.text(),
             has_text("method 3: the handler threw: a Server cannot be shut down from"));
  CHECK(ask(session, kWhich) == "1");
}

TEST_CASE("a task that throws is logged, and its thread carries on") {
  const CapturedLog log;
  Bed bed;
  Server& server = bed.make_server({});
  server.on_each_thread([](ServerThread& thread) {
    thread.endpoint().run_after(1ms, [] { throw std::runtime_error("out of tea"); });
  });
  REQUIRE_OK(server.start());
  bed.network.run_for(2ms);
  CHECK_THAT(log.text(), has_text("server thread 0: a callback or a task threw: out of tea"));
  bed.connect_in_turn(bed.add_client(), 1);
}

TEST_CASE("a slow handler holds up only its own thread, and a stalled host all of them") {
  std::string slow;
  Bed bed;
  Server& server = bed.make_server({.threads = 2});
  server.serve(kOne, [&](Request request) {
    bed.host.stall(50ms);
    request.respond(as_bytes("done"));
  });
  REQUIRE_OK(server.start());
  const std::vector<Session> sessions = bed.connect_in_turn(bed.add_client(), 2);
  start_call(sessions[0], kOne, slow);
  bed.network.run_for(1ms);
  CHECK(ask(sessions[1], kWhich, {.timeout = 100us}) == "1");
  bed.network.run_for(48ms);
  CHECK(slow.empty());
  bed.network.run_for(2ms);
  CHECK(slow == "done");

  bed.host.stall(50ms);
  for (const Session& session : sessions) {
    CHECK(ask(session, kWhich, {.timeout = 10ms}) == "deadline_exceeded");
  }
}

TEST_CASE("the threads of a simulated host share its link") {
  constexpr std::size_t kBytes = 500'000;
  std::vector<std::string> outcomes(4);
  Bed bed({.link_gbps = 1});
  Server& server = bed.make_server({.threads = 4});
  server.serve(kOne, [](Request request) { request.respond(pattern(kBytes)); });
  REQUIRE_OK(server.start());
  const Time started_at = bed.network.now();
  for (std::string& outcome : outcomes) {
    start_call(bed.add_client().connect(server.address()), kOne, outcome);
  }
  REQUIRE(bed.network.run_until(
      [&] {
        return std::ranges::all_of(outcomes, [](const auto& got) { return got.size() == kBytes; });
      },
      1s));
  CHECK(bed.network.now() - started_at > Duration(4 * kBytes * 8));
}

TEST_CASE("the figures of all threads are added up") {
  Bed bed;
  Server& server = bed.make_server({.threads = 3});
  const auto count_sessions = [&](Request request) {
    request.respond(as_bytes(std::to_string(server.stats().counters.open_sessions)));
  };
  server.serve(MethodInfo(kOne, "Count"), count_sessions);
  server.serve_on_workers(kTwo, count_sessions);
  REQUIRE_OK(server.start());
  const std::vector<Session> sessions = bed.connect_in_turn(bed.add_client(), 3);
  CHECK(ask(sessions[2], kTwo) == "3");
  CHECK(ask(sessions[1], kOne) == "3");
  CHECK(ask(sessions[1], kHealthMethod) == "serving");
  const std::string page = ask(sessions[1], kMetricsMethod, {.timeout = 1ms});
  CHECK_THAT(page, has_text("librpc_open_sessions 3\n"));
  CHECK_THAT(page, has_text("\"Count\""));
  CHECK_THAT(page, has_text("\"librpc.Health\""));
  REQUIRE_OK(server.shutdown(1s));
  CHECK(server.stats().counters.requests_handled == 7);
}

TEST_CASE("a thread that is stuck does not keep the metrics from being read") {
  std::string stuck;
  Bed bed;
  Server& server = bed.make_server({.threads = 2});
  server.serve(kOne, [&](const Request&) { bed.host.stall(1h); });
  REQUIRE_OK(server.start());
  const std::vector<Session> sessions = bed.connect_in_turn(bed.add_client(), 2);
  start_call(sessions[1], kOne, stuck);
  bed.network.run_for(1ms);
  CHECK_THAT(ask(sessions[0], kMetricsMethod, {.timeout = 2s}), has_text("librpc_open_sessions"));
}

TEST_CASE("an application may take the ids of the built-in methods") {
  const CapturedLog log;
  Bed bed;
  Server& server = bed.make_server({.threads = 2});
  server.serve(kHealthMethod.id, [](Request request) { request.respond(as_bytes("mine")); });
  server.serve(kMetricsMethod.id, {});
  REQUIRE_OK(server.start());
  const Session session = bed.connect_in_turn(bed.add_client(), 2).back();
  CHECK(ask(session, kHealthMethod) == "mine");
  CHECK(ask(session, kMetricsMethod) == "unknown_method");
  for (const MethodStats& method : server.stats().methods) CHECK(method.name.empty());
  CHECK(log.text().empty());
}

TEST_CASE("an endpoint serves the built-in methods once it is asked to") {
  Bed bed;
  Endpoint& endpoint = *must(bed.host.start());
  const Session session = bed.add_client().connect(endpoint.address());
  CHECK(ask(session, kHealthMethod) == "unknown_method");
  serve_builtins(endpoint);
  CHECK(ask(session, kHealthMethod) == "serving");
  CHECK_THAT(ask(session, kMetricsMethod), has_text("librpc_open_sessions 1\n"));
  // The call is on its way before the client can hear of the drain.
  bed.network.schedule(1us, [&] { endpoint.drain(1s); });
  const Response response = session.call_and_wait(kHealthMethod, Bytes());
  CHECK(response.status().code() == absl::StatusCode::kUnavailable);
  CHECK(response.status().message() == "draining");
}

TEST_CASE("during a shutdown, a handler can still call a backend and another thread's client") {
  std::string outcome;
  Session subscriber;
  Bed bed;
  Endpoint& backend = bed.add_client();
  backend.serve(kOne, [](Request request) { request.respond(as_bytes("backend ")); });
  Server& server = bed.make_server({.threads = 2});
  server.serve(kOne, [&](Request request) {
    subscriber = request.session();
    request.respond();
  });
  server.on_each_thread([&](ServerThread& thread) {
    const Session nested = thread.endpoint().connect(backend.address());
    thread.serve_on_workers(kTwo, [&, nested](Request request) {
      // By then the other thread has long had nothing to do.
      bed.host.stall(3s);
      const std::string first = ask(nested, kOne);
      request.respond(as_bytes(first + ask(subscriber, kOne)));
    });
  });
  REQUIRE_OK(server.start());
  Endpoint& client = bed.add_client();
  client.serve(kOne, [](Request request) { request.respond(as_bytes("client")); });
  const std::vector<Session> sessions = bed.connect_in_turn(client, 2);
  REQUIRE(ask(sessions[0], kOne).empty());
  start_call(sessions[1], kTwo, outcome);
  bed.network.schedule(1ms, [&] { server.stop(); });
  server.wait();

  const Time started_at = bed.network.now();
  REQUIRE_OK(server.shutdown(10s));
  CHECK(bed.network.now() - started_at < 3100ms);
  CHECK(outcome == "backend client");
  for (const Session& session : sessions) CHECK(session.state() == SessionState::kClosed);
  CHECK_FALSE(client.connect(server.address()).call_and_wait(kWhich, Bytes()).ok());
  REQUIRE_OK(server.shutdown(10s));
}

TEST_CASE("a shutdown ends what outlasts its grace, and says so") {
  std::string outcome;
  std::deque<Request> held;
  Bed bed;
  Server& server = bed.make_server({.threads = 2});
  server.serve(kOne, [&](Request request) { held.push_back(std::move(request)); });
  REQUIRE_OK(server.start());
  const std::vector<Session> sessions = bed.connect_in_turn(bed.add_client(), 2);
  start_call(sessions[1], kOne, outcome);
  REQUIRE(bed.network.run_until([&] { return !held.empty(); }));
  const Time started_at = bed.network.now();
  CHECK(server.shutdown(300ms).code() == absl::StatusCode::kDeadlineExceeded);
  CHECK(bed.network.now() - started_at >= 300ms);
  CHECK(bed.network.now() - started_at < 301ms);
  bed.network.run_for(1ms);
  CHECK(outcome == "shutting_down");
}

TEST_CASE("a host that stops tells the clients of every thread, and one that crashes none") {
  Bed bed;
  bed.start_server({.threads = 3});
  const std::vector<Session> sessions = bed.connect_in_turn(bed.add_client(), 3);
  const bool crashes = GENERATE(false, true);
  crashes ? bed.host.crash() : bed.host.stop();
  CHECK(bed.host.server() == nullptr);
  bed.network.run_for(1ms);
  for (const Session& session : sessions) {
    CHECK((session.state() == SessionState::kConnected) == crashes);
  }
}

}  // namespace
}  // namespace rpc::test::server
