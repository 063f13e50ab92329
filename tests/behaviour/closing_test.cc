// Session events, closing, and shutting down.
#include <utility>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

using Kind = SessionEvent::Kind;

TEST_CASE("both sides report a session that connects and closes, whichever closes it") {
  Testbed bed;
  Session session = bed.open();
  CHECK(bed.client.events.at(0).session == session);
  CHECK_FALSE(bed.client.events[0].accepted);
  CHECK(bed.server.events.at(0).accepted);
  CHECK(bed.server.events[0].session.peer() == bed.client.host->address());

  const int closers = GENERATE(1, 2, 3);
  if ((closers & 1) != 0) session.close();
  if ((closers & 2) != 0) bed.server.events[0].session.close();
  bed.network.run_for(100ms);
  for (const Node* node : {&bed.client, &bed.server}) {
    CHECK(node->event_kinds() == std::vector{Kind::kConnected, Kind::kClosed});
    CHECK(node->events[0].session.state() == SessionState::kClosed);
    CHECK(cause_of(refusal_of(node->events[0].session)) == Cause::kSessionClosed);
    CHECK(node->counters().open_sessions == 0);
  }
}

TEST_CASE("a failed session is reported once, with its peer and cause") {
  Testbed bed;
  const Session session = bed.open();
  bed.server.host->crash();
  bed.call(session, kEcho);
  session.close();
  bed.network.run_for(1min);
  REQUIRE(bed.client.event_kinds() == std::vector{Kind::kConnected, Kind::kFailed});
  CHECK(cause_of(bed.client.events[1].status) == Cause::kPeerSilent);
  CHECK_THAT(message_of(bed.client.events[1].status), has_text(bed.server.host->address()));
}

TEST_CASE("closing lets the calls under way finish, and refuses new ones on both sides") {
  Testbed bed({.server = {{"slots", "1"}}});
  const Session session = bed.open();
  bed.start(session, kHold);
  bed.start(session, kEcho, pattern(100'000));
  bed.run_until_held(1);
  session.close();
  CHECK(session.state() == SessionState::kClosing);
  CHECK(cause_of(refusal_of(session)) == Cause::kSessionClosed);
  bed.network.run_for(20s);
  CHECK(cause_of(refusal_of(bed.server.held[0].session())) == Cause::kSessionClosed);

  bed.server.held[0].respond(pattern(100'000));
  CHECK(bed.finish_all() == 0);
  bed.server.held.clear();
  bed.check_nothing_left();
  CHECK(session.state() == SessionState::kClosed);
}

TEST_CASE("a call that crosses the peer's close surely did not run") {
  Testbed bed;
  const Session session = bed.open();
  bed.server.events.at(0).session.close();
  CHECK(bed.call(session, kEcho) == not_run(Cause::kSessionClosed));
  CHECK(bed.server.handled == 0);
}

TEST_CASE("a Close is sent again later, though a burst of the peer's drew many that were lost") {
  Testbed bed;
  const Session session = bed.open();
  Buffer of_server;
  int closes = 0;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (&datagram.from == &*bed.server.host) of_server = joined({}, datagram.data);
    if (decode<wire::Kind>(datagram.data) != wire::Kind::kClose) return true;
    if (++closes < 10) bed.network.inject(*bed.server.host, *bed.client.host, of_server);
    return closes > 10;
  });
  session.close();
  bed.network.run_for(100ms);
  CHECK(closes == 11);
  CHECK(bed.server.event_kinds() == std::vector{Kind::kConnected, Kind::kClosed});
}

TEST_CASE("a session closes when its last handle goes, after its calls") {
  Testbed bed;
  bed.client->on_session_event(nullptr);
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish(call) == kSuccess);
  bed.network.run_for(100ms);
  CHECK(bed.server.event_kinds() == std::vector{Kind::kConnected, Kind::kClosed});
  CHECK(bed.client.counters().open_sessions == 0);
}

TEST_CASE("a session may be closed at any point of its handshake") {
  for (Duration delay{}; delay < 25us; delay += 1us) {
    Testbed bed;
    const Session session = bed.client.connect(bed.server);
    bed.network.run_for(delay);
    session.close();
    bed.check_nothing_left();
    CHECK(session.state() == SessionState::kClosed);
    CHECK(bed.server.counters().open_sessions == 0);
    CHECK(bed.server.counters().sessions_failed == 0);
  }
}

TEST_CASE("a server's shutdown drains its calls, and turns new work away") {
  Testbed bed;
  const Session session = bed.open();
  const Call& running = bed.start(session, kHold);
  bed.run_until_held(1);
  const Call* crossing = &bed.start(session, kEcho);
  const Call* newcomer = &bed.start(bed.client.connect(bed.server), kEcho);
  bed.network.schedule(10ms, [&] {
    CHECK(cause_of(refusal_of(session)) == Cause::kShuttingDown);
    bed.server.held[0].respond(pattern(200'000));
  });

  const Time start = bed.network.now();
  CHECK(bed.server->shutdown(1s) == absl::OkStatus());
  CHECK(bed.network.now() - start < 50ms);
  bed.server.host->crash();
  CHECK(bed.finish(running) == kSuccess);
  CHECK(bed.finish(*crossing) == not_run(Cause::kShuttingDown));
  CHECK(bed.finish(*newcomer) == not_run(Cause::kShuttingDown));
  CHECK(session.state() == SessionState::kClosed);
}

TEST_CASE("a client's shutdown waits for its calls") {
  Testbed bed;
  const Session session = bed.client.connect(bed.server);
  const Call& call = bed.start(session, kEcho, pattern(500'000));
  CHECK(bed.client->shutdown(1s) == absl::OkStatus());
  CHECK(call.completions == 1);
  CHECK(call.ending == kSuccess);
  CHECK(cause_of(refusal_of(bed.client.connect(bed.server))) == Cause::kShuttingDown);
  CHECK(bed.server.counters().open_sessions == 0);
}

TEST_CASE("a shutdown fails what is left after its grace") {
  Testbed bed;
  const Call& call = bed.start(bed.open(), kHold);
  bed.run_until_held(1);
  const Node& leaving = GENERATE(true, false) ? bed.server : bed.client;
  const Time start = bed.network.now();
  CHECK(leaving->shutdown(100ms).code() == absl::StatusCode::kDeadlineExceeded);
  CHECK(bed.finish(call) == maybe_run(Cause::kShuttingDown));
  CHECK(bed.network.now() - start >= 100ms);
  CHECK(bed.network.now() - start < 110ms);
}

TEST_CASE("a peer that vanished with no call under way does not fail a shutdown") {
  Testbed bed;
  const Session session = bed.open();
  REQUIRE(bed.echoes(session));
  bed.network.partition(*bed.client.host, *bed.server.host);
  CHECK(bed.server->shutdown(100ms) == absl::OkStatus());
  CHECK(bed.server.counters().open_sessions == 0);
}

TEST_CASE("destroying an endpoint ends its calls, tells its peers, and leaves handles safe") {
  Testbed bed;
  const Session session = bed.open();
  const Call& outgoing = bed.start(session, kHold);
  const Call& incoming = bed.start(bed.server.events.at(0).session, kHold, as_bytes("kept"));
  bed.network.run_for(1ms);
  const Call& unsent = bed.start(session, kEcho);
  MsgBuf buffer = must(bed.client->allocate(100));

  bed.client.host->stop();
  CHECK(outgoing.ending == maybe_run(Cause::kShuttingDown));
  CHECK(unsent.ending == not_run(Cause::kShuttingDown));
  CHECK(bed.finish(incoming) == maybe_run(Cause::kShuttingDown));
  CHECK(incoming.took < 2ms);
  CHECK(bed.server.held.at(0).abandoned());

  CHECK(cause_of(refusal_of(session)) == Cause::kShuttingDown);
  session.cancel(outgoing.id);
  session.close();
  Request& orphan = bed.client.held.at(0);
  CHECK(orphan.abandoned());
  CHECK(as_text(orphan.payload()) == "kept");
  fill_pattern(buffer.bytes(), 1);
  orphan.respond(std::move(buffer));
  bed.server.held.clear();
  bed.check_nothing_left();
}

TEST_CASE("callbacks may call, cancel and close") {
  Testbed bed;
  const Session session = bed.open();
  const Call& cancelled = bed.start(session, kHold);
  const Call* chained = nullptr;
  REQUIRE_OK(session.call(kEcho, Bytes(), {}, [&](const Response&) {
    chained = &bed.start(session, kEcho);
    session.cancel(cancelled.id);
    session.close();
  }));
  CHECK(bed.finish(cancelled) == maybe_run(Cause::kCancelled));
  CHECK(bed.finish(*chained) == kSuccess);
  bed.server.held.clear();
  bed.check_nothing_left();
  CHECK(session.state() == SessionState::kClosed);
}

TEST_CASE("a shutdown does not wait for a request that was abandoned") {
  Testbed bed;
  const Session session = bed.open();
  const Call& abandoned = bed.start(session, kHold);
  bed.run_until_held(1);
  session.cancel(abandoned.id);
  const Session own = bed.server.connect(bed.add_node());
  REQUIRE(bed.echoes(own));
  const Time start = bed.network.now();
  CHECK(bed.server->shutdown(10s).ok());
  CHECK(bed.network.now() - start < 100ms);
}

TEST_CASE("a call that may have run does not end as closed, which promises that it did not") {
  Testbed bed;
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold);
  bed.run_until_held(1);
  session.close();
  bed.network.run_for(1ms);
  bed.server.host->stop();
  CHECK(bed.finish(call) == maybe_run(Cause::kShuttingDown));
}

TEST_CASE("a call made after the server left, by a client that was not polling, did not run") {
  const std::size_t size = GENERATE(10, 3000, 500'000);
  Testbed bed;
  const Session session = bed.open();
  // The server never learns that this answer arrived.
  REQUIRE(bed.echoes(session));
  bed.client.host->stall(310s);
  Cause cause = Cause::kShuttingDown;
  SECTION("it shut down") {
    REQUIRE_OK(bed.server->shutdown(100ms));
    bed.server.host->stop();
  }
  SECTION("it was destroyed") { bed.server.host->stop(); }
  SECTION("it gave up on the idle session") { cause = Cause::kPeerRestarted; }
  bed.network.run_for(309s);

  const Call& first = bed.start(session, kEcho, pattern(size));
  const Call& second = bed.start(session, kEcho, pattern(size), {.timeout = 1min});
  CHECK(bed.finish(first) == not_run(cause));
  CHECK(bed.finish(second) == not_run(cause));
  CHECK(bed.server.handled == 1);
}

TEST_CASE("a Close clears only the calls that came after all that its sender received") {
  const std::size_t size = GENERATE(10, 3000);
  Testbed bed;
  const Session session = bed.open();
  const auto start = [&]() -> const Call& {
    const Call& call = bed.start(session, kHold, pattern(size));
    bed.network.run_for(1ms);
    return call;
  };
  // Nothing is acknowledged, so the client has only the Close to go by.
  bed.network.partition(*bed.server.host, *bed.client.host);
  bed.lose_next(size == 10 ? wire::FrameType::kRequest : wire::FrameType::kRequestFragment);
  start();
  const Call& arrived = start();
  bed.network.partition(*bed.client.host, *bed.server.host);
  const Call& late = start();
  REQUIRE(bed.server.handled == 1);

  bed.network.heal(*bed.server.host, *bed.client.host);
  bed.server.host->stop();
  CHECK(bed.finish(arrived) == maybe_run(Cause::kShuttingDown));
  CHECK(bed.finish(late) == not_run(Cause::kShuttingDown));
}

}  // namespace
}  // namespace rpc::test::behaviour
