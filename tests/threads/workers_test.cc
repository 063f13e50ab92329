#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <vector>

#include "tests/support/captured_log.h"
#include "tests/threads/fixture.h"

namespace rpc::test::threads {

TEST_CASE("N blocking requests run at once on N workers, and short calls pass them") {
  constexpr int kWorkers = 8;
  Latch all_running(kWorkers);
  Latch release;
  std::atomic<int> started = 0;
  Pair pair({{"workers", std::to_string(kWorkers)}});
  pair.server.serve_on_workers(kWork, [&](Request request) {
    ++started;
    all_running.count_down();
    release.wait();
    request.respond(request.payload());
  });
  const LoopThread server(pair.server);
  const LoopThread client(pair.client);

  std::vector<std::future<Response>> calls;
  for (int call = 0; call <= kWorkers; ++call) {
    calls.push_back(start(pair.session, kWork, std::to_string(call)));
  }
  REQUIRE(all_running.wait());
  for (int call = 0; call < 20; ++call) CHECK(ask(pair.session, kEcho, "short") == "short");
  CHECK(started == kWorkers);

  release.count_down();
  for (int call = 0; call <= kWorkers; ++call) {
    CHECK(outcome_of(calls[call].get()) == std::to_string(call));
  }
}

TEST_CASE("A worker's failure reaches the caller, and the worker carries on") {
  const CapturedLog log;
  Pair pair(SettingTexts{{"workers", "1"}, {"max_message_bytes", "1000"}});
  pair.server.serve_on_workers(kWork, [](Request request) {
    const std::string_view what = as_text(request.payload());
    if (what == "throw") throw std::runtime_error("out of ink");
    if (what == "throw an int") throw 7;
    if (what == "fail") request.fail(absl::NotFoundError("no such row"));
    if (what == "too much") request.respond(as_bytes(std::string(1001, 'x')));
    if (what == "answer twice") {
      request.respond(as_bytes("first"));
      request.respond(as_bytes("second"));
    }
    if (what == "move and drop") const Request moved = std::move(request);
  });
  const LoopThread server(pair.server);

  const Response thrown = pair.session.call_and_wait(kWork, as_bytes("throw"), kPatient);
  CHECK(thrown.cause() == Cause::kHandlerThrew);
  CHECK(thrown.execution() == Execution::kExecuted);
  CHECK_THAT(std::string(thrown.status().message()), !has_text("out of ink"));
  CHECK_THAT(log.text(), has_text("out of ink"));
  CHECK(ask(pair.session, kWork, "throw an int") == "handler_threw");
  CHECK(ask(pair.session, kWork, "drop") == "request_dropped");
  CHECK(ask(pair.session, kWork, "move and drop") == "request_dropped");
  CHECK(ask(pair.session, kWork, "too much") == "message_too_large");
  CHECK(absl::IsNotFound(pair.session.call_and_wait(kWork, as_bytes("fail"), kPatient).status()));
  CHECK(ask(pair.session, kWork, "answer twice") == "first");
}

TEST_CASE("A worker sees that its caller has gone, and a queued request then never runs") {
  Latch running;
  Latch release;
  std::atomic<int> runs = 0;
  std::atomic<bool> saw_abandonment = false;
  Pair pair(SettingTexts{{"workers", "1"}});
  pair.server.serve_on_workers(kWork, [&](Request request) {
    ++runs;
    running.count_down();
    saw_abandonment = eventually([&] { return request.abandoned(); });
    release.wait();
    request.respond();
  });
  LoopThread server(pair.server);
  const LoopThread client(pair.client);

  CallId first;
  CallId queued;
  auto first_call = start(pair.session, kWork, "", kPatient, &first);
  REQUIRE(running.wait());
  auto queued_call = start(pair.session, kWork, "", kPatient, &queued);
  const auto pending = [&] {
    return server.run([&] { return pair.server.counters().pending_requests; });
  };
  REQUIRE(eventually([&] { return pending() == 2; }));
  pair.session.cancel(queued);
  pair.session.cancel(first);
  CHECK(outcome_of(first_call.get()) == "cancelled");
  CHECK(outcome_of(queued_call.get()) == "cancelled");
  REQUIRE(eventually([&] { return saw_abandonment.load(); }));

  release.count_down();
  CHECK(eventually([&] { return pending() == 0; }));
  CHECK(runs == 1);
}

TEST_CASE("A full worker queue refuses a call with a deadline, and holds back one without") {
  Latch release;
  Pair pair(SettingTexts{{"workers", "1"}, {"max_pending_requests", "2"}});
  pair.server.serve_on_workers(kWork, [&](Request request) {
    release.wait();
    request.respond(as_bytes("done"));
  });
  LoopThread server(pair.server);
  const LoopThread client(pair.client);

  auto first = start(pair.session, kWork);
  auto second = start(pair.session, kWork);
  REQUIRE(eventually(
      [&] { return server.run([&] { return pair.server.counters().pending_requests; }) == 2; }));
  const Response refused = start(pair.session, kWork).get();
  CHECK(refused.cause() == Cause::kOverloaded);
  CHECK(refused.execution() == Execution::kNotExecuted);
  auto third = start(pair.session, kWork, "", CallOptions());
  REQUIRE(eventually(
      [&] { return server.run([&] { return pair.server.counters().requests_held_back; }) != 0; }));

  release.count_down();
  CHECK(outcome_of(first.get()) == "done");
  CHECK(outcome_of(second.get()) == "done");
  CHECK(outcome_of(third.get()) == "done");
}

TEST_CASE("A method at its max_concurrency leaves the other workers to other methods") {
  Latch release;
  std::atomic<int> started = 0;
  Pair pair(SettingTexts{{"workers", "3"}});
  const auto block = [&](Request request) {
    ++started;
    release.wait();
    request.respond(as_bytes("slow"));
  };
  pair.server.serve_on_workers(kWork, block, {.max_concurrency = 2});
  pair.server.serve_on_workers(kWork + 1,
                               [](Request request) { request.respond(as_bytes("quick")); });
  const LoopThread server(pair.server);
  const LoopThread client(pair.client);

  std::vector<std::future<Response>> calls(10);
  for (auto& call : calls) call = start(pair.session, kWork);
  REQUIRE(eventually([&] { return started == 2; }));
  CHECK(ask(pair.session, kWork + 1) == "quick");
  CHECK(started == 2);
  release.count_down();
  for (auto& call : calls) CHECK(outcome_of(call.get()) == "slow");
}

TEST_CASE("A worker serves a newcomer before the backlog of another client") {
  Latch release;
  std::vector<std::string> order;
  Pair pair(SettingTexts{{"workers", "1"}});
  pair.server.serve_on_workers(kWork, [&](Request request) {
    release.wait();
    order.emplace_back(as_text(request.payload()));
    request.respond();
  });
  Endpoint other = must(Endpoint::create({.address = "127.0.0.1:0", .read_environment = false}));
  const Session newcomer = other.connect(pair.server.address());
  LoopThread server(pair.server);
  const LoopThread client(pair.client);
  const LoopThread other_client(other);
  const auto is_pending = [&](std::uint64_t count) {
    return eventually([&] {
      return server.run([&] { return pair.server.counters().pending_requests; }) == count;
    });
  };

  std::vector<std::future<Response>> calls(100);
  for (auto& call : calls) call = start(pair.session, kWork, "greedy");
  REQUIRE(is_pending(100));
  calls.push_back(start(newcomer, kWork, "newcomer"));
  REQUIRE(is_pending(101));
  release.count_down();
  for (auto& call : calls) CHECK(call.get().ok());
  CHECK(std::ranges::find(order, "newcomer") - order.begin() <= 2);
}

TEST_CASE("A worker that blocks for longer than peer_timeout_ms fails nothing") {
  Pair pair(SettingTexts{{"peer_timeout_ms", "1000"}});
  pair.server.serve_on_workers(kWork, [](Request request) {
    std::this_thread::sleep_for(1200ms);
    request.respond(as_bytes("late"));
  });
  const LoopThread server(pair.server);
  CHECK(ask(pair.session, kWork) == "late");
}

TEST_CASE("A worker handler can be replaced while it runs") {
  Latch running;
  Latch release;
  Pair pair;
  pair.server.serve_on_workers(kWork, [&, text = std::string(100, 'o')](Request request) {
    running.count_down();
    release.wait();
    request.respond(as_bytes(text));
  });
  LoopThread server(pair.server);
  const LoopThread client(pair.client);

  auto old_call = start(pair.session, kWork);
  REQUIRE(running.wait());
  server.run([&] {
    pair.server.serve_on_workers(kWork, [](Request request) { request.respond(as_bytes("new")); });
  });
  CHECK(ask(pair.session, kWork) == "new");
  release.count_down();
  CHECK(outcome_of(old_call.get()) == std::string(100, 'o'));
}

}  // namespace rpc::test::threads
