// What a handler, and the calls that it makes, learn when its caller gives up.
#include <stop_token>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

/// Has `from` pass each `kSpare` request on as a child call, and answer when that ends.
void relay(Node& from, const Session& next, MethodId method, std::vector<Cause>& ends) {
  from->serve(kSpare, [next, method, &ends](Request request) {
    const auto parent = std::make_shared<Request>(std::move(request));
    must(next.call(method, Bytes(), {.timeout = 1h, .parent = parent.get()},
                   [parent, &ends](const Response& response) {
                     ends.push_back(response.cause());
                     parent->respond();
                   }));
  });
}

TEST_CASE("a deadline and a cancellation reach the end of a chain of calls") {
  const bool cancels = GENERATE(false, true);
  const bool is_on_worker = GENERATE(false, true);
  std::vector<Cause> ends;
  Testbed bed;
  Node& first = bed.add_node();
  Node& second = bed.add_node();
  relay(second, bed.open(second), kHold, ends);
  const Session next = first.connect(second);
  if (is_on_worker) {
    first->serve_on_workers(kSpare, [next, &ends](Request request) {
      const Cause cause = next.call_and_wait(kSpare, Bytes(), {.parent = &request}).cause();
      ends.push_back(cause);
      request.respond();
    });
  } else {
    relay(first, next, kSpare, ends);
  }
  const Session session = bed.client.connect(first);
  const Call& call = bed.start(session, kSpare, {}, {.timeout = 100ms});
  bed.run_until_held(1);
  const Duration left = bed.server.held.front().time_left().value();
  CHECK((left > 95ms && left < 100ms));
  const std::stop_token token = bed.server.held.front().stop_token();
  if (cancels) session.cancel(call.id);
  bed.network.run_for(cancels ? 1ms : 101ms);
  CHECK(token.stop_requested());
  REQUIRE(ends.size() == 2);
  // The caller's cancel races with the deadline that was passed on.
  for (const Cause end : ends)
    CHECK((end == Cause::kCancelled || (!cancels && end == Cause::kDeadlineExceeded)));
  bed.server.held.clear();
  bed.check_nothing_left();
}

TEST_CASE("a child keeps a shorter timeout, and outlives a parent that is answered") {
  Testbed bed;
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold, {}, {.timeout = 1h});
  bed.run_until_held(1);
  Request& parent = bed.server.held.front();
  const Session back = parent.session();
  const Call& child = bed.start(back, kHold, {}, {.timeout = 1s, .parent = &parent});
  parent.respond();
  session.cancel(call.id);
  CHECK_THROWS_AS(back.call_and_wait(kEcho, Bytes(), {.parent = &parent}), UsageError);
  CHECK(bed.finish(child) == maybe_run(Cause::kDeadlineExceeded));
  CHECK(child.took < 1001ms);
}

TEST_CASE("the child of a parent that is already abandoned does not run") {
  const bool has_timeout = GENERATE(false, true);
  const bool is_on_worker = GENERATE(false, true);
  Ending ending;
  Testbed bed;
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold, {}, has_timeout ? CallOptions{1h} : CallOptions{});
  bed.run_until_held(1);
  session.cancel(call.id);
  bed.network.run_for(1ms);
  const auto call_back = [&] {
    const Request& parent = bed.server.held.front();
    const Response response = parent.session().call_and_wait(kEcho, Bytes(), {.parent = &parent});
    ending = {response.cause(), response.execution()};
  };
  bed.server->serve_on_workers(kSpare, [&](const Request&) { call_back(); });
  is_on_worker ? static_cast<void>(bed.call(session, kSpare)) : call_back();
  CHECK(ending == not_run(has_timeout ? Cause::kDeadlineExceeded : Cause::kCancelled));
  bed.network.run_for(1ms);
  CHECK(bed.client.handled == 0);
}

TEST_CASE("a handler is told once that its caller has gone, unless it has answered") {
  const std::string event = GENERATE("cancel", "timeout", "crash", "own end", "answer");
  const bool asks_late = GENERATE(false, true);
  if (asks_late && (event == "own end" || event == "answer")) return;
  CAPTURE(event, asks_late);
  int told = 0;
  std::stop_token token;
  Testbed bed;
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold, {}, {.timeout = event == "timeout" ? 1s : 1h});
  bed.run_until_held(1);
  Request& request = bed.server.held.front();
  const auto watch = [&] {
    token = request.stop_token();
    request.on_abandoned([&] { told += 100; });
    request.on_abandoned([&] {
      ++told;
      request.respond();
    });
    CHECK(told == 0);
  };
  if (!asks_late) watch();
  if (event == "answer") request.respond();
  if (event == "answer" || event == "cancel") session.cancel(call.id);
  if (event == "crash") bed.client.host->crash();
  if (event == "own end") bed.server.host->stop();
  bed.network.run_for(1min);
  if (asks_late) watch();
  bed.check_nothing_left();
  CHECK(told == (event == "answer" ? 0 : 1));
  CHECK(token.stop_requested() == (event != "answer"));
}

TEST_CASE("a timer that is cancelled is destroyed, and does not run") {
  Testbed bed;
  const auto runs = std::make_shared<int>();
  TimerId far;
  bed.server->run_after(1h, [runs] { ++*runs; }, &far);
  CHECK((bed.server->cancel_timer(far) && runs.use_count() == 1));
  // These are due at the same time, and the first to run cancels both.
  std::array<TimerId, 2> timers;
  int cancelled = 0;
  for (TimerId& timer : timers) {
    const auto cancel_all = [&] {
      ++*runs;
      for (const TimerId each : timers) cancelled += bed.server->cancel_timer(each) ? 1 : 0;
    };
    bed.server->run_after(1ms, cancel_all, &timer);
  }
  CHECK(!(bed.server->cancel_timer(far) || bed.server->cancel_timer({})));
  bed.network.run_for(2h);
  CHECK((*runs == 1 && cancelled == 1));
}

}  // namespace
}  // namespace rpc::test::behaviour
