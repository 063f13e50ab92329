// Small messages on a session that is in use.
#include <vector>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

/// A session with slots, records and queues to spare, which its first calls have to allocate.
Session open_warm(Testbed& bed) {
  Session session = bed.open();
  for (int count = 0; count < 100; ++count) bed.start(session, kEcho);
  REQUIRE(bed.finish_all() == 0);
  bed.server.handled = 0;
  return session;
}

TEST_CASE("messages of each size up to and past the smallest block arrive whole, resent too") {
  Testbed bed;
  const Session session = open_warm(bed);
  bed.lose_next(GENERATE(wire::FrameType::kRequest, wire::FrameType::kResponse));
  std::vector<const Call*> calls;
  for (std::size_t size = 0; size <= 64; ++size)
    calls.push_back(&bed.start(session, kEcho, pattern(size)));
  CHECK(bed.finish_all() == 0);
  for (std::size_t size = 0; size < calls.size(); ++size)
    CHECK(calls[size]->payload == pattern(size));
  CHECK(bed.server.handled == calls.size());
  CHECK(bed.client.counters().retransmissions + bed.server.counters().retransmissions == 1);
  bed.check_nothing_left();
}

TEST_CASE("a small call that is cancelled while it is queued is never sent, and says so") {
  Testbed bed;
  const Session session = open_warm(bed);
  const Call& before = bed.start(session, kEcho, pattern(32));
  const Call& cancelled = bed.start(session, kEcho, pattern(32));
  const Call& after = bed.start(session, kEcho, pattern(32));
  session.cancel(cancelled.id);
  CHECK(bed.finish(cancelled) == not_run(Cause::kCancelled));
  CHECK(bed.finish(before) == kSuccess);
  CHECK(bed.finish(after) == kSuccess);
  bed.check_nothing_left();
  CHECK(bed.server.handled == 2);
}

TEST_CASE("a call that ends before it was sent keeps its slot until its Cancel is answered") {
  Testbed bed({.server = {{"slots", "1"}}});
  const Session session = bed.open();
  bed.network.partition(*bed.server.host, *bed.client.host);
  const Call& cancelled = bed.start(session, kEcho);
  session.cancel(cancelled.id);
  const Call& next = bed.start(session, kEcho);
  bed.network.run_for(10ms);
  CHECK(cancelled.ending == not_run(Cause::kCancelled));
  CHECK(bed.server.handled == 0);
  bed.network.heal(*bed.server.host, *bed.client.host);
  CHECK(bed.finish(next) == kSuccess);
  CHECK(bed.server.handled == 1);
}

TEST_CASE("a small call that was lost and then cancelled is not sent again") {
  Testbed bed;
  const Session session = open_warm(bed);
  bed.lose_next(wire::FrameType::kRequest);
  const Call& call = bed.start(session, kEcho, pattern(32));
  bed.network.run_for(30us);
  session.cancel(call.id);
  CHECK(bed.finish(call) == maybe_run(Cause::kCancelled));
  bed.check_nothing_left();
  CHECK(bed.server.handled == 0);
  CHECK(bed.server.counters().duplicate_requests == 0);
}

TEST_CASE("small calls that a failed session never sent surely did not run") {
  Testbed bed;
  const Session session = open_warm(bed);
  REQUIRE(session.configure({.rate_limit_gbps = 1e-5}).ok());
  bed.network.partition(*bed.client.host, *bed.server.host);
  const Call& sent = bed.start(session, kEcho, pattern(1000));
  bed.network.run_for(100us);
  const Call& unsent = bed.start(session, kEcho, pattern(32));
  CHECK(bed.client->shutdown(1ms).code() == absl::StatusCode::kDeadlineExceeded);
  CHECK(bed.finish(sent) == maybe_run(Cause::kShuttingDown));
  CHECK(bed.finish(unsent) == not_run(Cause::kShuttingDown));
}

TEST_CASE("a limit on messages that is smaller still applies to small ones") {
  Testbed bed({.server = {{"max_message_bytes", "16"}}});
  const Session session = open_warm(bed);
  bed.server->serve(kSpare, [](Request request) { request.respond(pattern(17)); });
  CHECK(bed.echoes(session, 16));
  CHECK(cause_of(refusal_of(session, pattern(17))) == Cause::kMessageTooLarge);
  CHECK(bed.call(session, kSpare) == ran(Cause::kMessageTooLarge));
}

TEST_CASE("a session that calls ten times a second sends two packets a call") {
  constexpr std::uint64_t kCalls = 20;
  Testbed bed;
  const Session session = open_warm(bed);
  const auto packets = [&] {
    return bed.client.counters().packets_sent + bed.server.counters().packets_sent;
  };
  bed.network.run_for(500ms);
  const std::uint64_t before = packets();
  for (std::uint64_t count = 0; count < kCalls; ++count) {
    REQUIRE(bed.echoes(session));
    bed.network.run_for(100ms);
  }
  CHECK(packets() - before == 2 * kCalls);
}

TEST_CASE("a session that calls seldom notices a lost request as soon as a busy one") {
  Testbed bed;
  const Session session = open_warm(bed);
  bed.network.run_for(50ms);
  REQUIRE(bed.echoes(session));
  bed.network.run_for(50ms);
  bed.lose_next(GENERATE(wire::FrameType::kRequest, wire::FrameType::kResponse));
  const Call& call = bed.start(session, kEcho);
  CHECK(bed.finish(call) == kSuccess);
  CHECK(call.took > 50us);
  CHECK(call.took < 100us);
}

}  // namespace
}  // namespace rpc::test::behaviour
