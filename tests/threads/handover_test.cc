// An endpoint that changes threads, or that no thread polls.
#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "tests/threads/fixture.h"

namespace rpc::test::threads {

TEST_CASE("A wait on another thread keeps its timeout though nobody polls") {
  std::atomic<int> handled = 0;
  Latch has_given_up;
  Pair pair;
  pair.server.serve(kWork, [&](Request request) {
    ++handled;
    request.respond(as_bytes("late"));
  });
  const LoopThread server(pair.server);
  REQUIRE(ask(pair.session, kEcho, "open") == "open");
  // The server is held up, so that it cannot answer within the pass that sends the request.
  REQUIRE_OK(pair.server.post([&] { has_given_up.wait(); }));
  std::array<std::byte, 4> destination{};
  const bool is_taken_up = GENERATE(false, true);
  std::future<Response> waited = std::async(std::launch::async, [&] {
    return pair.session.call_and_wait(
        kWork, Bytes(), {.timeout = is_taken_up ? 100ms : 1ms, .response_buffer = destination});
  });
  if (is_taken_up) {
    pair.client.run_until([&] { return pair.client.counters().calls_started == 2; }, kPatience);
  }

  const Response response = waited.get();
  has_given_up.count_down();
  CHECK(response.cause() == Cause::kDeadlineExceeded);
  if (!is_taken_up) CHECK(response.execution() == Execution::kNotExecuted);
  CHECK(ask(pair.session, kEcho, "again") == "again");
  if (response.execution() == Execution::kNotExecuted) CHECK(handled == 0);
  CHECK((destination == std::array<std::byte, 4>{}));
}

TEST_CASE("A thread may adopt and run an endpoint while its former thread waits for calls") {
  Pair pair;
  const LoopThread server(pair.server);
  for (int round = 0; round < 50; ++round) {
    std::thread loop([&] {
      pair.client.adopt();
      pair.client.run();
    });
    int answered = 0;
    for (int call = 0; call < 4; ++call) answered += ask(pair.session, kEcho, "x") == "x";
    pair.client.stop();
    loop.join();
    pair.client.adopt();
    CHECK(answered == 4);
  }
}

TEST_CASE("Adopting wakes a former thread that sleeps in the endpoint") {
  Pair pair;
  std::optional<Request> held;
  Latch is_waiting;
  std::jthread successor([&] {
    is_waiting.wait();
    pair.client.adopt();
    pair.server.post([&] { held.reset(); }).IgnoreError();
    pair.client.run();
  });
  pair.server.serve(kWork, [&](Request request) {
    held = std::move(request);
    is_waiting.count_down();
  });
  const LoopThread server(pair.server);
  SECTION("in call_and_wait") { CHECK(ask(pair.session, kWork) == "request_dropped"); }
  SECTION("in run") {
    std::future<Response> call = start(pair.session, kWork);
    pair.client.run();
    CHECK(outcome_of(call.get()) == "request_dropped");
  }
  pair.client.stop();
  successor.join();
}

TEST_CASE("An endpoint may be destroyed while its former thread drops what came from it") {
  constexpr std::size_t kEach = 20;
  for (int round = 0; round < 10; ++round) {
    std::vector<Request> requests;
    std::vector<MsgBuf> buffers;
    std::vector<Session> sessions;
    std::size_t ended = 0;
    std::optional<Endpoint> endpoint = make_endpoint();
    endpoint->serve(kWork, [&](Request request) { requests.push_back(std::move(request)); });
    while (sessions.size() < kEach) {
      buffers.push_back(must(endpoint->allocate(1000)));
      sessions.push_back(endpoint->connect(endpoint->address()));
      must(sessions.back().call(kWork, as_bytes("x"), {}, [&](const Response&) { ++ended; }));
    }
    REQUIRE(endpoint->run_until([&] { return requests.size() == kEach; }, kPatience));

    std::thread destroyer([&] { endpoint.reset(); });
    while (!sessions.empty()) {
      buffers.pop_back();
      requests.pop_back();
      sessions.pop_back();
      std::this_thread::yield();
    }
    destroyer.join();
    CHECK(ended == kEach);
  }
}

}  // namespace rpc::test::threads
