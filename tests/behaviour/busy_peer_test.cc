// A peer that is busy, or a path that is full, is not taken for a dead one.
#include <deque>

#include "tests/behaviour/load.h"

namespace rpc::test::behaviour {
namespace {

/// Makes one call on each session at once. All must succeed.
void call_each(Testbed& bed, const std::vector<Session>& sessions, Bytes payload = {}) {
  Load load(bed, sessions, {kSink, payload});
  load.keep_in_flight(sessions.size());
  load.stop();
  bed.run_until([&] { return load.in_flight() == 0; });
  CHECK(load.take_tally().successes.size() == sessions.size());
}

std::vector<Session> open_many(Testbed& bed, std::size_t count) {
  bed.server->on_session_event(nullptr);
  bed.client->on_session_event(nullptr);
  std::vector<Session> sessions;
  while (sessions.size() < count) {
    const std::vector<Session> batch = connect_many(bed, bed.client, 500);
    call_each(bed, batch);
    sessions.insert(sessions.end(), batch.begin(), batch.end());
  }
  bed.network.run_for(2s);
  return sessions;
}

TEST_CASE("ten seconds of queued inline work fail no call, and a newcomer is served meanwhile") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 1ms);
  const bool is_one_peer = GENERATE(true, false);
  std::vector<Session> sessions(10);
  for (Session& session : sessions) session = bed.open(is_one_peer ? bed.client : bed.add_node());
  for (const Session& session : sessions) {
    for (int call = 0; call < 1000; ++call) bed.start(session, kSpare);
  }
  bed.network.run_for(1s);
  const Call& newcomer = bed.start(bed.add_node().connect(bed.server), kSpare);
  CHECK(bed.finish(newcomer) == kSuccess);
  CHECK(newcomer.took < 20ms);
  CHECK(bed.finish_all() == 0);
}

void check_sessions_call_at_once(std::size_t count) {
  Testbed bed;
  const std::vector<Session> sessions = open_many(bed, count);
  const std::uint64_t before = bed.client.counters().packets_sent;
  call_each(bed, sessions);
  CHECK(bed.client.counters().packets_sent - before < 2 * count);
  CHECK(bed.client.counters().sessions_failed == 0);
}

TEST_CASE("a call on each of 20,000 sessions at once succeeds, with few probes", "[long]") {
  check_sessions_call_at_once(20'000);
}

TEST_CASE("the same with 400,000 sessions", "[.full]") { check_sessions_call_at_once(400'000); }

TEST_CASE("a call that waits longer than peer_timeout_ms for its turn to leave does not fail") {
  const Buffer payload(1000);
  Testbed bed({.client = {{"peer_timeout_ms", "200"}}, .network = {.link_gbps = 0.02}});
  const std::vector<Session> sessions = open_many(bed, 2000);
  const Time started_at = bed.network.now();
  call_each(bed, sessions, payload);
  CHECK(bed.network.now() - started_at > 800ms);
}

TEST_CASE("the small window of a congested session does not bind its siblings once it is done") {
  const Buffer bulk(1 << 20);
  Testbed bed({.network = {.mtu = 9000}});
  const std::vector<Session> sessions = open_many(bed, 500);
  const auto time_to_call_each = [&] {
    const Time started_at = bed.network.now();
    call_each(bed, sessions);
    return bed.network.now() - started_at;
  };
  const Duration usual = time_to_call_each();
  std::deque<Load> rivals;
  for (int rival = 0; rival < 32; ++rival) {
    rivals.emplace_back(bed, std::vector{bed.add_node().connect(bed.server)}, Traffic{kSink, bulk})
        .keep_in_flight(1);
  }
  CHECK(bed.call(sessions.front(), kSink, bulk) == kSuccess);
  CHECK(sessions.front().stats().window_bytes < 30'000);
  rivals.clear();
  bed.network.run_for(100ms);
  time_to_call_each();
  CHECK(time_to_call_each() < usual * 3 / 2);
}

TEST_CASE("the lost probes of a session that has fallen idle do not hold up its siblings") {
  Testbed bed({.server = {{"receive_window_bytes", "1024"}}});
  const Session idle = bed.open();
  const Session other = bed.open();
  // The pause makes the round trip look seconds long, and the server misses every probe.
  bed.server.host->stall(4s);
  const Call& call = bed.start(idle, kEcho);
  bed.network.run_for(20us);
  bed.network.partition(*bed.client.host, *bed.server.host);
  REQUIRE(bed.finish(call) == kSuccess);
  bed.network.heal(*bed.client.host, *bed.server.host);

  const Call& sibling = bed.start(other, kEcho);
  CHECK(bed.finish(sibling) == kSuccess);
  CHECK(sibling.took < 600ms);
}

TEST_CASE("10,000 sessions through 100 Mbit/s resend less than their data", "[long]") {
  const Buffer payload(GENERATE(1000, 4000));
  Testbed bed({.network = {.switch_buffer_bytes = GENERATE(100'000U, 12'000'000U),
                           .topology = sim::Topology::kDumbbell,
                           .bottleneck_gbps = 0.1}});
  const std::vector<Session> sessions = open_many(bed, 10'000);
  const std::uint64_t before = bed.client.counters().bytes_sent;
  const Time started_at = bed.network.now();
  call_each(bed, sessions, payload);
  const std::uint64_t data = sessions.size() * payload.size();
  CHECK(bed.client.counters().bytes_sent - before < 2 * data);
  CHECK(bed.network.now() - started_at < 2 * 80ns * data);
}

}  // namespace
}  // namespace rpc::test::behaviour
