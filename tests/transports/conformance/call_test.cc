// What an application relies on, checked through endpoints.
#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <thread>
#include <vector>

#include "tests/support/forked.h"
#include "tests/support/lent_memory.h"
#include "tests/transports/conformance/fabric.h"

namespace rpc::conformance {
namespace {

using namespace std::chrono_literals;

constexpr MethodId kEcho = 1;
constexpr MethodId kHold = 2;
constexpr MethodId kEchoBody = 3;

class Calls {
 protected:
  struct Outcome {
    test::Buffer request;
    int completions = 0;
    std::optional<Response> response = {};
  };

  /// Starts the server and one client, and connects them.
  void start(const SettingTexts& settings = {}) {
    start_server(settings);
    client = &fabric_->start(kClient, {.settings = settings});
    session = connect(*client);
  }

  void start_server(const SettingTexts& settings = {}) {
    server = &fabric_->start(kServer, {.settings = settings});
    server_address = server->address();
    serve(*server);
  }

  void serve(Endpoint& endpoint) {
    endpoint.serve(kEcho, [this](Request request) {
      ++executions_[std::string(as_text(request.payload()))];
      request.respond(request.payload());
    });
    endpoint.serve(kHold, [this](Request request) { held.push_back(std::move(request)); });
  }

  /// Tries again, since a link may be slower to come up than a short `peer_timeout_ms`.
  Session connect(Endpoint& from) {
    Session made = from.connect(server_address);
    REQUIRE(run_until([&] {
      if (made.state() == SessionState::kFailed) {
        REQUIRE_THAT(made.status().ToString(), test::has_text("UNAVAILABLE"));
        made = from.connect(server_address);
      }
      return made.state() == SessionState::kConnected;
    }));
    if (fabric_->has_key()) REQUIRE(!made.peer_identity().name.empty());
    return made;
  }

  /// Each call has bytes of its own, as far as its size allows.
  Outcome& call(const Session& on, MethodId method, std::size_t size,
                const CallOptions& options = {}) {
    Outcome& outcome = outcomes_.emplace_back(Outcome{test::pattern(size, ++calls_made_)});
    last_call = test::must(on.call(method, outcome.request, options, [&outcome](Response response) {
      ++outcome.completions;
      outcome.response = std::move(response);
    }));
    return outcome;
  }

  const Response& await(const Outcome& outcome) {
    REQUIRE(run_until([&] { return outcome.completions != 0; }));
    return *outcome.response;
  }

  /// Requires that each call since the last check ran once and came back intact.
  void require_echoes() {
    std::map<std::string, int> expected;
    for (const Outcome& outcome : outcomes_) {
      CAPTURE(outcome.request.size());
      REQUIRE_OK(await(outcome).status());
      REQUIRE(test::same_bytes(outcome.response->payload(), outcome.request));
      ++expected[std::string(as_text(outcome.request))];
    }
    const bool each_ran_once = std::exchange(executions_, {}) == expected;
    REQUIRE(each_ran_once);
    forget_calls();
  }

  void forget_calls() {
    REQUIRE(std::ranges::count(outcomes_, 1, &Outcome::completions) == std::ssize(outcomes_));
    outcomes_.clear();
  }

  bool run_until(absl::FunctionRef<bool()> done) {
    return fabric_->run_until(done, 4 * test::kPatience);
  }

  Fabric& fabric() { return *fabric_; }

  Endpoint* server = nullptr;
  Endpoint* client = nullptr;
  std::string server_address;
  Session session;
  CallId last_call;
  test::LentMemory memory;
  std::vector<Request> held;

 private:
  std::uint64_t calls_made_ = 0;
  std::map<std::string, int> executions_;
  std::deque<Outcome> outcomes_;
  // Last, since its endpoints complete their calls as they go.
  std::unique_ptr<Fabric> fabric_ = make_fabric();
};

TEST_CASE_METHOD(Calls, "messages around each change of method come back intact", "[call]") {
  start();
  const std::size_t datagram = session.stats().max_datagram_bytes;
  std::vector<std::size_t> sizes = {0, 1, 32, 64, 100, 200, 2 * datagram, 300'000};
  for (std::size_t size = datagram - 96; size <= datagram + 8; size += 4) sizes.push_back(size);
  for (const std::size_t size : sizes) {
    call(session, kEcho, size);
    require_echoes();
  }
  CHECK(server->counters().malformed_packets + client->counters().malformed_packets == 0);
}

TEST_CASE_METHOD(Calls, "bodies land where they are told to, and their memory comes back",
                 "[call]") {
  start();
  const auto echo_body = [this](Request request) {
    CHECK(memory.holds(request.body()));
    request.response_body() = request.body();
    request.respond(request.payload());
  };
  const auto place = [this](const IncomingBody& body) {
    return memory.destination(body.size, 70'001);
  };
  server->serve(kEchoBody, echo_body, {.place_body = place});
  for (const std::size_t size : {1, 5000, 600'000}) {
    const Body body = memory.body(test::pattern(size), size / 5 + 1);
    const Destination destination = memory.destination(size, size / 3 + 1);
    const Outcome& outcome =
        call(session, kEchoBody, 20, {.body = &body, .response_body = &destination});
    const Response& response = await(outcome);
    REQUIRE_OK(response.status());
    CHECK((test::same_bytes(response.payload(), outcome.request) && memory.holds(response.body())));
    CHECK(test::same_bytes(test::contents_of(response.body()), test::pattern(size)));
  }
  forget_calls();
  CHECK(run_until([this] { return memory.outstanding() == 0; }));
  CHECK(memory.audit().empty());
}

TEST_CASE_METHOD(Calls, "a stream's messages come back in order, also under loss", "[call]") {
  start({{"drop_prob", GENERATE("0", "0.05")}});
  const ClientStream stream = test::must(session.open_stream(kHold));
  REQUIRE(run_until([this] { return !held.empty(); }));
  const Stream served = held[0].stream().value();
  const auto message = [](std::size_t index) {
    return test::pattern(index % 100 == 50 ? 70'000 : index % 40, index);
  };
  constexpr std::size_t kMessages = 400;
  std::size_t written = 0;
  std::size_t matched = 0;
  const auto move_messages = [&] {
    while (written < kMessages && stream.write(message(written)).ok()) ++written;
    if (written == kMessages) stream.close_writes();
    for (std::optional<Bytes> up; served.is_writable() && (up = served.try_read());) {
      served.write(*up).IgnoreError();
    }
    if (served.is_at_end() && !held[0].abandoned()) held[0].respond();
    while (const auto down = stream.try_read())
      matched += test::same_bytes(*down, message(matched));
    return stream.is_at_end();
  };
  REQUIRE(run_until(move_messages));
  CHECK((matched == kMessages && stream.status().ok()));
}

TEST_CASE_METHOD(Calls, "many calls at once each run once", "[call]") {
  const bool packing = GENERATE(true, false);
  constexpr std::uint64_t kCalls = 1500;
  start({{"packing", packing ? "on" : "off"}});
  for (std::uint64_t index = 0; index < kCalls; ++index) call(session, kEcho, 32);
  require_echoes();
  CHECK((client->counters().packets_sent < kCalls) == packing);
}

TEST_CASE_METHOD(Calls, "lost datagrams lose, corrupt and repeat no call", "[call]") {
  start({{"drop_prob", "0.05"}, {"packing", "off"}});
  for (int index = 0; index < 300; ++index) call(session, kEcho, index % 100 == 0 ? 200'000 : 32);
  require_echoes();
  CHECK(client->counters().retransmissions > 0);
  CHECK(server->counters().retransmissions > 0);
}

TEST_CASE_METHOD(Calls, "8 MB calls come back intact, also under loss", "[call][heavy]") {
  start({{"drop_prob", GENERATE("0", "0.01")}});
  call(session, kEcho, 8 << 20);
  call(session, kEcho, 32);
  require_echoes();
}

TEST_CASE_METHOD(Calls, "several clients and sessions share a server", "[call][many]") {
  start();
  std::vector<Session> sessions = {session, connect(*client)};
  for (Node node = kClient + 1; node < kMaxNodes; ++node) {
    sessions.push_back(connect(fabric().start(node, {})));
  }
  for (int index = 0; index < 50; ++index) {
    for (const Session& each : sessions) call(each, kEcho, index == 10 ? 200'000 : 48);
  }
  require_echoes();
}

TEST_CASE_METHOD(Calls, "a server calls its client, and answers later", "[call]") {
  start();
  serve(*client);
  const Outcome& outer = call(session, kHold, 32);
  REQUIRE(run_until([&] { return !held.empty(); }));
  const Outcome& inner = call(held[0].session(), kEcho, 50'000);
  REQUIRE(test::same_bytes(await(inner).payload(), inner.request));
  held[0].respond(held[0].payload());
  REQUIRE(test::same_bytes(await(outer).payload(), outer.request));
}

TEST_CASE_METHOD(Calls, "a cancel and a deadline reach the handler", "[call]") {
  start();
  const Outcome& cancelled = call(session, kHold, 32);
  REQUIRE(run_until([&] { return !held.empty(); }));
  session.cancel(last_call);
  CHECK(await(cancelled).cause() == Cause::kCancelled);
  CHECK(run_until([&] { return held[0].abandoned(); }));
  CHECK(await(call(session, kHold, 32, {.timeout = 20ms})).cause() == Cause::kDeadlineExceeded);
  forget_calls();
  call(session, kEcho, 32);
  require_echoes();
}

TEST_CASE_METHOD(Calls, "calls fail while the server is gone, and work once it is back", "[call]") {
  start({{"peer_timeout_ms", "500"}});
  const Outcome& pending = call(session, kHold, 32);
  REQUIRE(run_until([&] { return !held.empty(); }));
  fabric().stop(kServer);
  CHECK(!await(pending).ok());
  CHECK(pending.response->execution() != Execution::kNotExecuted);

  const Response& unreached = await(call(client->connect(server_address), kEcho, 32));
  CHECK(unreached.execution() == Execution::kNotExecuted);
  CHECK_THAT(std::string(unreached.status().message()), test::has_text(server_address));
  forget_calls();

  start_server();
  call(connect(*client), kEcho, 32);
  require_echoes();
}

TEST_CASE_METHOD(Calls, "a forked child destroys its copies, and the parent carries on", "[call]") {
  start();
  const Outcome& pending = call(session, kHold, 32);
  REQUIRE(run_until([&] { return !held.empty(); }));
  CHECK(test::status_of_child([&] {
          fabric().stop(kServer);
          fabric().stop(kClient);
          held.clear();
          return fabric().is_simulated() || pending.completions == 0;
        }) == 0);
  held.front().respond();
  CHECK(await(pending).ok());
  forget_calls();
  call(session, kEcho, 32);
  call(connect(*client), kEcho, 20'000);
  require_echoes();
}

TEST_CASE_METHOD(Calls, "a server's threads share the sessions to its address",
                 "[call][many][threads]") {
  constexpr std::size_t kThreads = 3;
  Server& threaded = fabric().make_server(kThreads);
  threaded.on_each_thread([](ServerThread& thread) {
    thread.serve(kEcho, [](Request request) { request.respond(request.payload()); });
    thread.serve(kHold,
                 [&thread](Request request) { request.respond(test::pattern(thread.index())); });
  });
  REQUIRE_OK(threaded.start());
  server_address = threaded.address();
  client = &fabric().start(kClient, {});

  // A thread that a loaded machine is slow to run loses its turn, so it may take more sessions.
  std::map<std::size_t, Session> by_thread;
  for (int tries = 0; by_thread.size() < kThreads; ++tries) {
    REQUIRE(tries < 100);
    const Session made = connect(*client);
    const Response& which = await(call(made, kHold, 0));
    REQUIRE_OK(which.status());
    by_thread.emplace(which.payload().size(), made);
  }
  for (const auto& [thread, made] : by_thread) {
    const Outcome& echo = call(made, kEcho, 100'000);
    CHECK(test::same_bytes(await(echo).payload(), echo.request));
  }
  fabric().stop(kServer);
  for (const auto& entry : by_thread) {
    CHECK(run_until([&] { return entry.second.state() >= SessionState::kClosed; }));
  }
}

TEST_CASE_METHOD(Calls, "endpoints that sleep wake each other", "[call][threads]") {
  start({{"wait", GENERATE("epoll", "poll")}, {"spin_us", "0"}});
  std::thread serving;
  const absl::Cleanup join = [&] {
    if (!serving.joinable()) return;
    server->stop();
    serving.join();
    server->adopt();
  };
  if (!fabric().is_simulated()) {
    serving = std::thread([this] {
      server->adopt();
      server->run();
    });
  }
  for (std::uint64_t round = 0; round < 20; ++round) {
    client->run_for(2ms);
    const test::Buffer request = test::pattern(round == 10 ? 200'000 : 32, round);
    const Response response = session.call_and_wait(kEcho, request, {.timeout = test::kPatience});
    REQUIRE_OK(response.status());
    REQUIRE(test::same_bytes(response.payload(), request));
  }
  if (!fabric().is_simulated()) CHECK(client->counters().sleeps > 0);
}

}  // namespace
}  // namespace rpc::conformance
