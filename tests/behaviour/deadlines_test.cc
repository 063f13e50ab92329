// Deadlines, cancellation, and what a status says of whether the handler ran.
#include <functional>
#include <utility>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

TEST_CASE("a deadline ends the call on time, and the handler can tell") {
  const Duration timeout = GENERATE(Duration(500us), Duration(50ms), Duration(90s));
  Testbed bed;
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold, {}, {.timeout = timeout});
  bed.run_until_held(1);
  Request& request = bed.server.held.front();
  CHECK_FALSE(request.abandoned());

  CHECK(bed.finish(call) == maybe_run(Cause::kDeadlineExceeded));
  CHECK(call.status.code() == absl::StatusCode::kDeadlineExceeded);
  CHECK(call.took >= timeout - 1us);
  CHECK(call.took < timeout + 200us);
  bed.network.run_for(1ms);
  CHECK(request.abandoned());
  CHECK(request.time_left() == Duration::zero());
  request.respond(as_bytes("too late"));
  bed.server.held.clear();
  CHECK(bed.echoes(session));
  bed.check_nothing_left();
}

TEST_CASE("the handler gets the time that is left after queueing") {
  const std::size_t size = GENERATE(10, 100'000);
  Testbed bed({.server = {{"slots", "1"}}});
  const Session session = bed.open();
  bed.start(session, kHold);
  bed.start(session, kHold, pattern(size), {.timeout = 100ms});
  bed.network.run_for(30ms);
  CHECK_FALSE(bed.server.held.at(0).time_left().has_value());
  bed.server.held[0].respond();
  bed.run_until_held(2);
  const Duration left = bed.server.held[1].time_left().value();
  CHECK(left <= 70ms);
  CHECK(left > 69ms);
}

TEST_CASE("a backlog of requests delays a deadline by one pass at most") {
  Testbed bed({.client = {{"packing", "off"}, {"cc", "none"}}});
  const Session session = bed.open();
  bed.server->serve(kSpare, [&](Request request) {
    bed.server.host->stall(100us);
    request.respond();
  });
  for (int count = 0; count < 1000; ++count) bed.start(session, kSpare);
  const Call& call = bed.start(bed.server.events.at(0).session, kHold, {}, {.timeout = 5ms});
  CHECK(bed.finish(call).cause == Cause::kDeadlineExceeded);
  CHECK(call.took < 9ms);
}

/// Makes so many quick calls that both sides let the deadlines of a burst share a clock reading.
void warm_up(Testbed& bed, const Session& session) {
  constexpr int kCalls = 6000;
  int done = 0;
  std::function<void()> call = [&] {
    must(session.call(kEcho, {}, {.timeout = 1s}, [&](const Response&) {
      if (++done < kCalls) call();
    }));
  };
  call();
  bed.run_until([&] { return done == kCalls; });
}

TEST_CASE("after many quick calls, a call made late in a slow callback has its whole timeout") {
  Testbed bed;
  const Session session = bed.open();
  warm_up(bed, session);
  const Call* call = nullptr;
  must(session.call(kEcho, {}, {}, [&](const Response&) {
    bed.client.host->stall(50ms);
    call = &bed.start(session, kHold, {}, {.timeout = 10ms});
  }));
  bed.run_until_held(1);
  CHECK(bed.server.held[0].time_left().value() > 9ms);
  CHECK(bed.finish(*call) == maybe_run(Cause::kDeadlineExceeded));
  CHECK(call->took >= 50ms + 10ms);
  CHECK(call->took < 50ms + 10ms + 200us);
}

TEST_CASE("after many quick calls, a request that expires behind a slow handler does not run") {
  Testbed bed;
  const Session session = bed.open();
  bed.server->serve(kSpare, [&](Request request) {
    bed.server.host->stall(50ms);
    request.respond();
  });
  // More rounds than a new handler is timed for.
  for (int round = 0; round < 300; ++round) {
    if (round == 0 || round == 299) warm_up(bed, session);
    const std::size_t handled = bed.server.handled;
    bed.start(session, kSpare);
    bed.start(session, kEcho, {}, {.timeout = 10ms});
    bed.finish_all();
    bed.network.run_for(1ms);
    REQUIRE(bed.server.handled == handled);
  }
}

TEST_CASE("past the deadline, a waiting response is delivered and a waiting error is not") {
  Testbed bed;
  const Session session = bed.open();
  const Call& answered = bed.start(session, kHold, {}, {.timeout = 5ms});
  const Call& failed = bed.start(session, kHold, {}, {.timeout = 5ms});
  bed.run_until_held(2);
  bed.client.host->stall(20ms);
  bed.network.run_for(10ms);
  bed.server.held[0].respond();
  bed.server.held[1].fail(absl::CancelledError("nobody is waiting"));
  CHECK(bed.finish(answered) == kSuccess);
  CHECK(bed.finish(failed) == ran(Cause::kDeadlineExceeded));
}

TEST_CASE("timeouts at the ends of their range") {
  Testbed bed;
  const Session session = bed.open();
  CHECK(bed.call(session, kEcho, {}, {.timeout = 0s}) == not_run(Cause::kDeadlineExceeded));
  CHECK(bed.call(session, kEcho, {}, {.timeout = Duration::min()}) ==
        not_run(Cause::kDeadlineExceeded));
  CHECK(bed.server.handled == 0);
  CHECK(bed.call(session, kEcho, {}, {.timeout = Duration::max()}) == kSuccess);
  CHECK(bed.call(session, kEcho, {}, {.timeout = Duration::max() - 1h}) == kSuccess);
  bed.check_nothing_left();
}

TEST_CASE("a call that ends before it was sent surely did not run") {
  Testbed bed({.server = {{"slots", "1"}}});
  const bool is_connected = GENERATE(true, false);
  if (!is_connected) bed.network.partition(*bed.client.host, *bed.server.host);
  const Session session = bed.client.connect(bed.server);
  bed.start(session, kHold);
  const Call& expired = bed.start(session, kEcho, {}, {.timeout = 1ms});
  const Call& cancelled = bed.start(session, kEcho);
  CHECK(bed.finish(expired) == not_run(Cause::kDeadlineExceeded));
  session.cancel(cancelled.id);
  CHECK(cancelled.completions == 0);
  CHECK(bed.finish(cancelled) == not_run(Cause::kCancelled));
  CHECK(cancelled.status.code() == absl::StatusCode::kCancelled);

  bed.network.heal(*bed.client.host, *bed.server.host);
  bed.run_until_held(1);
  bed.server.held.clear();
  bed.check_nothing_left();
  CHECK(bed.server.handled == 1);
}

TEST_CASE("cancelling does not wait for the peer, which learns of it later") {
  Testbed bed;
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold);
  bed.run_until_held(1);
  bed.network.partition(*bed.client.host, *bed.server.host);
  session.cancel(call.id);
  bed.network.run_for(1us);
  CHECK(call.completions == 1);
  CHECK(call.ending == maybe_run(Cause::kCancelled));

  bed.network.run_for(100ms);
  CHECK_FALSE(bed.server.held.front().abandoned());
  bed.network.heal(*bed.client.host, *bed.server.host);
  bed.run_until([&] { return bed.server.held.front().abandoned(); });
  bed.server.held.clear();
  bed.check_nothing_left();
}

TEST_CASE("cancelling an ended call does nothing to the call that took its place") {
  Testbed bed({.server = {{"slots", "1"}}});
  const Session session = bed.open();
  const Call& ended = bed.start(session, kEcho);
  bed.finish(ended);
  const Call& next = bed.start(session, kEcho);
  session.cancel(ended.id);
  session.cancel(CallId{});
  session.cancel(CallId{~std::uint64_t{0}});
  CHECK(bed.finish(next) == kSuccess);
  bed.check_nothing_left();
}

TEST_CASE("a request that arrives after its own cancellation does not run") {
  Testbed bed;
  const Session session = bed.open();
  const std::deque<Sent>& sent = bed.capture();
  bed.network.partition(*bed.client.host, *bed.server.host);
  const Call& call = bed.start(session, kEcho);
  bed.network.run_for(10us);
  bed.network.heal(*bed.client.host, *bed.server.host);
  REQUIRE(has_frame(sent.at(0).data, wire::FrameType::kRequest));
  session.cancel(call.id);
  CHECK(bed.finish(call) == maybe_run(Cause::kCancelled));
  bed.network.run_for(5us);
  bed.network.inject(*bed.client.host, *bed.server.host, sent[0].data);
  bed.check_nothing_left();
  CHECK(bed.server.handled == 0);
}

TEST_CASE("cancelling a large message in either direction stops it and frees its memory") {
  const bool is_upload = GENERATE(true, false);
  Testbed bed;
  const Session session = bed.open();
  Buffer target(8'000'000);
  const Call& call = is_upload ? bed.start(session, kSink, target)
                               : bed.start(session, kDownload, download(target.size()),
                                           {.response_buffer = target});
  bed.network.run_for(300us);
  session.cancel(call.id);
  bed.finish(call);
  CHECK(call.ending.cause == Cause::kCancelled);
  fill_pattern(target, 9);
  bed.check_nothing_left();
  CHECK(is_pattern(target, 9));
  CHECK(bed.network.stats().sent_packets < 1200);
  CHECK(bed.server.handled == (is_upload ? 0 : 1));
}

TEST_CASE("an abandoned request that is never answered does not block its slot") {
  Testbed bed({.server = {{"slots", "1"}}});
  const Session session = bed.open();
  bed.call(session, kHold, {}, {.timeout = 1ms});
  const Call& next = bed.start(session, kHold);
  bed.run_until_held(2);
  bed.server.held[0].respond(as_bytes("stale"));
  bed.network.run_for(1ms);
  bed.server.held[1].respond(as_bytes("fresh"));
  CHECK(bed.finish(next) == kSuccess);
  CHECK(as_text(next.payload) == "fresh");
}

TEST_CASE("a request that expires in a paused server's queue does not run") {
  Testbed bed;
  const Session session = bed.open();
  bed.server.host->stall(1s);
  CHECK(bed.call(session, kEcho, {}, {.timeout = 10ms}) == maybe_run(Cause::kDeadlineExceeded));
  bed.network.run_for(2s);
  CHECK(bed.server.handled == 0);
}

TEST_CASE("a request that is resent, or waits for the window, carries the time that is then left") {
  Testbed bed({.server = {{"receive_window_bytes", "2000"}}});
  const Session session = bed.open();
  const std::size_t size = GENERATE(10, 2000);
  if (GENERATE(true, false)) {
    bed.network.partition(*bed.client.host, *bed.server.host);
  } else {
    bed.server.host->stall(30ms);
    for (int count = 0; count < 4; ++count) bed.start(session, kSink, pattern(1400));
    bed.network.run_for(10us);
  }
  const Time deadline = bed.network.now() + 100ms;
  bed.start(session, kHold, pattern(size), {.timeout = 100ms});
  bed.network.run_for(30ms);
  bed.network.heal(*bed.client.host, *bed.server.host);
  bed.run_until_held(1);
  const Duration error = bed.server.held[0].time_left().value() - (deadline - bed.network.now());
  CHECK(std::chrono::abs(error) < 20us);
}

TEST_CASE("a call that follows a slow callback in the same pass gets its whole timeout") {
  Testbed bed;
  const Session session = bed.open();
  const Call* late = nullptr;
  REQUIRE_OK(
      session.call(kEcho, Bytes(), {}, [&](const Response&) { bed.client.host->stall(10ms); }));
  REQUIRE_OK(session.call(kEcho, Bytes(), {}, [&](const Response&) {
    late = &bed.start(session, kHold, {}, {.timeout = 5ms});
  }));
  const Time start = bed.network.now();
  bed.run_until([&] { return late != nullptr; });
  CHECK(bed.finish(*late) == maybe_run(Cause::kDeadlineExceeded));
  CHECK(bed.network.now() - start >= 15ms);
  CHECK(bed.server.held.size() == 1);
}

TEST_CASE("a request that expires behind a slow handler in the same packet does not run") {
  Testbed bed;
  const Session session = bed.open();
  bed.server->serve(kSpare, [&](Request request) {
    bed.server.host->stall(10ms);
    request.respond();
  });
  const std::deque<Sent>& sent = bed.capture();
  bed.start(session, kSpare);
  const Call& expired = bed.start(session, kEcho, {}, {.timeout = 5ms});
  const Call& patient = bed.start(session, kEcho, {}, {.timeout = 50ms});
  CHECK(bed.finish(expired).cause == Cause::kDeadlineExceeded);
  CHECK(bed.finish(patient) == kSuccess);
  CHECK(frames_of(sent.at(0).data).size() == 3);
  CHECK(bed.server.handled == 1);
}

TEST_CASE("the id of another session's call cancels nothing") {
  Testbed bed;
  // A call that has to wait for its session gets another kind of id.
  const bool is_connected = GENERATE(true, false);
  const Session first = is_connected ? bed.open() : bed.client.connect(bed.server);
  const Session second = is_connected ? bed.open() : bed.client.connect(bed.server);
  const Call& on_first = bed.start(first, kEcho);
  const Call& on_second = bed.start(second, kEcho);
  first.cancel(on_second.id);
  second.cancel(on_first.id);
  CHECK(bed.finish_all() == 0);
}

TEST_CASE("a duration that nanoseconds cannot hold is clamped, and does not wrap round") {
  using namespace std::chrono;
  STATIC_REQUIRE(ClampedDuration(seconds::max()) == Duration::max());
  STATIC_REQUIRE(ClampedDuration(hours::min()) == Duration::min());
  STATIC_REQUIRE(ClampedDuration(years(293)) == Duration::max());
  STATIC_REQUIRE(ClampedDuration(years(292)) == years(292));
  STATIC_REQUIRE(ClampedDuration(duration<std::uint64_t, std::nano>::max()) == Duration::max());
  STATIC_REQUIRE(OptionalDuration(std::optional(seconds::max())) == Duration::max());

  Testbed bed;
  const Session session = bed.open();
  CHECK(bed.call(session, kEcho, {}, {.timeout = seconds::max()}) == kSuccess);
  CHECK(bed.call(session, kEcho, {}, {.timeout = -seconds::max()}) ==
        not_run(Cause::kDeadlineExceeded));

  bool has_run = false;
  bed.client->run_after(seconds::max(), [&] { has_run = true; });
  bed.network.schedule(hours::max(), [&] { has_run = true; });
  const Call& first = bed.start(session, kEcho);
  CHECK(bed.network.run_until([&] { return first.completions != 0; }, seconds::max()));
  const Call& second = bed.start(session, kEcho);
  CHECK(bed.client->run_until([&] { return second.completions != 0; }, seconds::max()));
  const Time start = bed.client->now();
  bed.client->run_after(1s, [&] { bed.client->stop(); });
  bed.client->run_for(milliseconds::max());
  CHECK(bed.client->now() - start >= 1s);

  const Node& other = bed.add_node();
  const Session to_other = bed.client.connect(other);
  REQUIRE(bed.echoes(to_other));
  other.host->stall(seconds::max());
  CHECK(bed.call(to_other, kEcho) == maybe_run(Cause::kPeerSilent));
  const Call& draining = bed.start(session, kEcho, pattern(500'000));
  CHECK(bed.client->shutdown(seconds::max()).ok());
  CHECK(draining.ending == kSuccess);
  CHECK_FALSE(has_run);
}

TEST_CASE("a timeout can be used as the std::optional that it is") {
  CallOptions options;
  std::optional<Duration>& plain = options.timeout;
  CHECK((options.timeout == std::nullopt && options.timeout == plain && plain == options.timeout));
  CHECK((options.timeout == CallOptions().timeout));
  CHECK_FALSE((options.timeout != plain || plain != options.timeout));
  options.timeout = 5ms;
  CHECK(
      (options.timeout == 5ms && options.timeout < 1s && options.timeout != CallOptions().timeout));
  CHECK(std::min(*options.timeout, Duration(1s)) == 5ms);
  const std::optional<Duration> copy = options.timeout;
  options.timeout = {};
  CHECK_FALSE(plain.has_value());
  options.timeout = copy;
  CHECK(plain.value_or(0s) == 5ms);
}

TEST_CASE("past the deadline, waiting responses are delivered even if they take several bursts") {
  Testbed bed({.server = {{"packing", "off"}}});
  const Session session = bed.open();
  for (int call = 0; call < 150; ++call) bed.start(session, kHold, {}, {.timeout = 10ms});
  bed.run_until_held(150);
  bed.network.run_for(1ms);
  bed.client.host->stall(20ms);
  for (Request& request : bed.server.held) request.respond();
  CHECK(bed.finish_all() == 0);
}

}  // namespace
}  // namespace rpc::test::behaviour
