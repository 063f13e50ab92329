#include "librpc/coroutine.h"

#include <absl/cleanup/cleanup.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/services/fixture.h"

namespace rpc::test::services {
namespace {

constexpr MethodId kSlowEcho = 1;

void serve_slow_echo(Endpoint& endpoint) {
  endpoint.serve(kSlowEcho, [&endpoint](Request request) -> Task<> {
    co_await sleep_for(endpoint, 10ms);
    request.respond(request.payload());
  });
}

Task<std::string> echo(Session session, std::string text) {
  const Response response = co_await async_call(session, kSlowEcho, as_bytes(text));
  if (!response.ok()) throw std::runtime_error(std::string(to_string(response.cause())));
  co_return std::string(as_text(response.payload()));
}

}  // namespace

TEST_CASE_METHOD(Fixture, "Tasks run at once, and are awaited in any order") {
  serve_slow_echo(server);
  const auto gather = [&]() -> Task<std::string> {
    std::vector<Task<std::string>> tasks;
    for (const char* text : {"a", "b", "c"}) tasks.push_back(echo(session, text));
    std::string all;
    for (; !tasks.empty(); tasks.pop_back()) all += co_await tasks.back();
    co_return all;
  };
  const Time start = client.now();
  CHECK(run_task(client, gather()) == "cba");
  CHECK(client.now() - start >= 10ms);
  CHECK(client.now() - start < 11ms);
}

TEST_CASE_METHOD(Fixture, "The arguments of async_call need not outlive it") {
  serve_slow_echo(server);
  Task<Response> small = async_call(Session(session), kSlowEcho, as_bytes(std::string(100, 's')));
  Task<Response> large = async_call(session, kSlowEcho, must(client.allocate(100'000)));
  const Response small_echo = run_task(client, std::move(small));
  const Response large_echo = run_task(client, std::move(large));
  CHECK(as_text(small_echo.payload()) == std::string(100, 's'));
  CHECK(large_echo.payload().size() == 100'000);
}

TEST_CASE_METHOD(Fixture, "An awaited call can time out, be cancelled or be refused") {
  serve_slow_echo(server);
  CHECK(run_task(client, async_call(session, kSlowEcho, Bytes(), {.timeout = 1ms})).cause() ==
        Cause::kDeadlineExceeded);

  CallId id;
  Task<Response> cancelled = async_call(session, kSlowEcho, Bytes(), {}, &id);
  session.cancel(id);
  const Response outcome = run_task(client, std::move(cancelled));
  CHECK(outcome.cause() == Cause::kCancelled);

  session.close();
  Task<Response> refused = async_call(session, kSlowEcho, Bytes());
  REQUIRE(refused.done());
  const Response response = refused.take();
  CHECK(response.cause() == Cause::kSessionClosed);
  CHECK(response.execution() == Execution::kNotExecuted);
}

TEST_CASE("A long loop of calls that end at once uses no stack") {
  const auto count_refusals = []() -> Task<int> {
    const Session none;
    int refusals = 0;
    for (int call = 0; call < 50'000; ++call) {
      const Response response = co_await async_call(none, kSlowEcho, Bytes());
      refusals += response.ok() ? 0 : 1;
    }
    co_return refusals;
  };
  CHECK(count_refusals().take() == 50'000);
}

TEST_CASE_METHOD(Fixture, "A task's result or exception is taken once") {
  Task<std::string> task = echo(session, "nobody serves this");
  CHECK_THROWS_AS(task.take(), UsageError);
  network.run_for(1ms);
  CHECK_THROWS_WITH(task.take(), "unknown_method");
  CHECK_THROWS_AS(task.take(), UsageError);
}

TEST_CASE_METHOD(Fixture, "A dropped task runs on, and then frees itself") {
  const auto token = std::make_shared<int>(0);
  const auto count = [&](std::shared_ptr<int> counter) -> Task<> {
    co_await sleep_for(client, 1ms);
    ++*counter;
  };
  count(token);
  CHECK(token.use_count() == 2);
  network.run_for(2ms);
  CHECK(*token == 1);
  CHECK(token.use_count() == 1);
}

TEST_CASE_METHOD(Fixture, "A coroutine handler that throws or drops its request fails the call") {
  const bool waits_first = GENERATE(false, true);
  server.serve(kSlowEcho, [&](Request request) -> Task<> {
    if (waits_first) co_await sleep_for(server, 1ms);
    if (!request.payload().empty()) throw std::runtime_error("as the test asked");
  });
  CHECK(session.call_and_wait(kSlowEcho, as_bytes("throw")).cause() == Cause::kHandlerThrew);
  CHECK(session.call_and_wait(kSlowEcho, Bytes()).cause() == Cause::kRequestDropped);
  CHECK(server.counters().pending_requests == 0);
}

TEST_CASE_METHOD(Fixture, "No coroutine stays suspended when its endpoint is destroyed") {
  serve_slow_echo(server);
  bool has_unwound = false;
  const auto sleep_for_ever = [&]() -> Task<> {
    const absl::Cleanup note = [&] { has_unwound = true; };
    while (true) co_await sleep_for(client, 1ms);
  };
  Task<> sleeper = sleep_for_ever();
  Task<std::string> caller = echo(session, "x");
  network.run_for(5ms);
  client_host.stop();
  CHECK(has_unwound);
  CHECK_THROWS_AS(sleeper.take(), EndpointDestroyed);
  CHECK_THROWS_WITH(caller.take(), "shutting_down");
}

TEST_CASE_METHOD(Fixture, "run_task keeps a stop() for the next run") {
  client.run_after(1ms, [&] { client.stop(); });
  const Time start = client.now();
  run_task(client, sleep_for(client, 5ms));
  CHECK(client.now() - start >= 5ms);
  client.run_for(1s);
  CHECK(client.now() - start < 6ms);
}

TEST_CASE_METHOD(Fixture, "A coroutine can wait for seconds::max()") {
  serve_slow_echo(server);
  const Task<> sleeper = sleep_for(client, std::chrono::seconds::max());
  const CallOptions patient{.timeout = std::chrono::seconds::max()};
  CHECK(run_task(client, async_call(session, kSlowEcho, Bytes(), patient)).ok());
  CHECK_FALSE(sleeper.done());
}

}  // namespace rpc::test::services
