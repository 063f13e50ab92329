// Peers that die, restart, pause or cannot be reached.
#include "tests/behaviour/testbed.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

bool is_within_a_second_after(Duration took, Duration silence) {
  UNSCOPED_INFO("it took " << took.count() << " ns");
  return took >= silence && took <= silence + 1s;
}

TEST_CASE("a dead peer fails pending and queued calls within a second after the silence") {
  const int silence_ms = GENERATE(0, 100, 60'000);
  SettingTexts settings{{"slots", "2"}};
  if (silence_ms != 0) settings["peer_timeout_ms"] = std::to_string(silence_ms);
  const Duration silence = std::chrono::milliseconds(silence_ms != 0 ? silence_ms : 5000);
  Testbed bed({.client = settings});
  const Session session = bed.open();
  const Call& running = bed.start(session, kHold);
  bed.run_until_held(1);
  bed.network.run_for(GENERATE(Duration(0s), Duration(3s)));

  bed.server.host->crash();
  const Call& sent = bed.start(session, kEcho);
  const Call& queued = bed.start(session, kEcho);
  CHECK(bed.finish(running) == maybe_run(Cause::kPeerSilent));
  CHECK(bed.finish(sent) == maybe_run(Cause::kPeerSilent));
  CHECK(bed.finish(queued) == not_run(Cause::kPeerSilent));
  CHECK(is_within_a_second_after(queued.took + 100us, silence));
  CHECK(queued.status.code() == absl::StatusCode::kUnavailable);
  CHECK_THAT(message_of(queued.status), has_text(bed.server.host->address()));
  CHECK(session.state() == SessionState::kFailed);
  CHECK(cause_of(refusal_of(session)) == Cause::kPeerSilent);

  bed.server.start();
  CHECK(bed.echoes(bed.client.connect(bed.server)));
  bed.check_nothing_left();
}

TEST_CASE("a partition in either direction is noticed by both sides") {
  Testbed bed;
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold);
  bed.run_until_held(1);
  if (GENERATE(true, false)) {
    bed.network.partition(*bed.client.host, *bed.server.host);
  } else {
    bed.network.partition(*bed.server.host, *bed.client.host);
  }
  bed.network.run_for(6s);
  CHECK(call.completions == 1);
  CHECK(call.ending.execution == Execution::kUnknown);
  CHECK(call.status.code() == absl::StatusCode::kUnavailable);
  CHECK(bed.server.held.front().abandoned());
  CHECK(bed.server.counters().open_sessions == 0);
}

TEST_CASE("a peer that never answers is unreachable, and nothing ran") {
  Testbed bed;
  bed.server.host->crash();
  const Session session = bed.client.connect(bed.server);
  const Call& call = bed.start(session, kEcho);
  CHECK(bed.finish(call) == not_run(Cause::kPeerUnreachable));
  CHECK(is_within_a_second_after(call.took + 100us, 5s));
  CHECK_THAT(message_of(call.status), has_text(bed.server.host->address()));
  CHECK(bed.client.counters().packets_sent < 50);
  bed.check_nothing_left();
}

TEST_CASE("a peer that dies in mid-handshake is unreachable, however often its Challenge arrives") {
  Testbed bed;
  const std::deque<Sent>& sent = bed.capture();
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  bed.run_until([&] { return sent.size() == 2; });
  const Buffer challenge = sent[1].data;
  REQUIRE(decode<wire::Kind>(challenge) == wire::Kind::kChallenge);
  bed.server.host->crash();
  const Duration interval = GENERATE(Duration(1us), Duration(50ms));
  for (int copy = 0; copy < 100; ++copy) {
    bed.network.inject(*bed.server.host, *bed.client.host, challenge);
    bed.network.run_for(interval);
  }
  CHECK(bed.finish(call) == not_run(Cause::kPeerUnreachable));
  CHECK(is_within_a_second_after(call.took + 100us, 5s));
}

TEST_CASE("an address that does not resolve fails at once") {
  Testbed bed;
  const Session session = bed.client->connect("nowhere:1");
  bed.network.run_for(1ms);
  CHECK(session.state() == SessionState::kFailed);
  CHECK(cause_of(session.status()) == Cause::kPeerUnreachable);
  CHECK_THAT(message_of(session.status()), has_text("nowhere:1"));
}

TEST_CASE("a server that starts late is still reached") {
  Testbed bed;
  bed.server.host->crash();
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  bed.network.run_for(3s);
  bed.server.start();
  CHECK(bed.finish(call) == kSuccess);
  CHECK(call.took < 4s);
}

TEST_CASE("a restarted server fails the old session, and old packets do nothing") {
  Testbed bed;
  const std::deque<Sent>& sent = bed.capture();
  const Session old_session = bed.open();
  CHECK(bed.echoes(old_session, 5000));
  const Call& call = bed.start(old_session, kHold);
  bed.run_until_held(1);
  const std::deque<Sent> old_packets(sent.begin(), sent.end());
  bed.server.host->crash();
  bed.server.start();
  CHECK(bed.finish(call) == maybe_run(Cause::kPeerRestarted));
  CHECK(call.took < 1s);
  CHECK_THAT(message_of(call.status), has_text(bed.server.host->address()));

  const Session session = bed.open();
  for (const Sent& old : old_packets) bed.network.inject(*old.from, *old.to, old.data);
  bed.network.run_for(1s);
  CHECK(bed.server.handled == 2);
  CHECK(bed.echoes(session));
  bed.check_nothing_left();
}

TEST_CASE("a restarted client connects again, and the server drops its old session") {
  Testbed bed;
  const Session old_session = bed.open();
  bed.start(old_session, kHold);
  bed.run_until_held(1);
  bed.client.host->crash();
  bed.client.start();
  const Session session = bed.open();
  CHECK(bed.echoes(session));
  bed.network.run_for(1s);
  CHECK(bed.server.held.front().abandoned());
  CHECK(bed.server.counters().open_sessions == 1);
}

TEST_CASE("a handler that takes a minute off the loop fails nothing") {
  Testbed bed;
  const Call& call = bed.start(bed.open(), kHold);
  bed.network.run_for(1min);
  CHECK_FALSE(bed.server.held.at(0).abandoned());
  bed.server.held[0].respond();
  CHECK(bed.finish(call) == kSuccess);
  CHECK(bed.server.handled == 1);
  CHECK(bed.client.counters().retransmissions == 0);
}

TEST_CASE("pauses of under half the silence, on either side, fail and resend nothing") {
  Testbed bed;
  const Session session = bed.open();
  bed.start(session, kHold);
  for (int round = 0; round < 8; ++round) {
    bed.start(session, kEcho, pattern(round % 4 < 2 ? 10 : 300'000));
    bed.network.run_for(round * 5us);
    (round % 2 == 0 ? bed.server : bed.client).host->stall(2499ms);
    bed.network.run_for(2500ms);
  }
  bed.server.held.at(0).respond();
  CHECK(bed.finish_all() == 0);
  CHECK(bed.client.counters().retransmissions + bed.server.counters().retransmissions == 0);
}

TEST_CASE("an endpoint that was itself paused for long does not blame its peer") {
  Testbed bed({.server = {{"peer_timeout_ms", "600000"}}});
  const Session session = bed.open();
  bed.lose_next(wire::FrameType::kRequest);
  const Call& call = bed.start(session, kEcho);
  bed.network.run_for(10us);
  bed.client.host->stall(1min);
  CHECK(bed.finish(call) == kSuccess);
}

TEST_CASE("an idle session lasts, at a few packets a minute") {
  Testbed bed;
  const Session session = bed.open();
  CHECK(bed.echoes(session));
  bed.network.reset_stats();
  bed.network.run_for(24h);
  CHECK(bed.network.stats().sent_packets < 24 * 60 * 5);
  CHECK(bed.echoes(session));
}

TEST_CASE("frequent probes do not keep an idle session from freeing its buffers") {
  Testbed bed({.server = {{"idle_timeout_ms", "100"}}});
  const Session session = bed.open();
  CHECK(bed.echoes(session));
  bed.check_nothing_left();
}

TEST_CASE("a server frees what a vanished client left") {
  Testbed bed;
  const Session idle = bed.open();
  const Session uploading = bed.open();
  const Session downloading = bed.open();
  bed.start(uploading, kSink, pattern(4'000'000));
  bed.start(downloading, kDownload, download(4'000'000));
  bed.network.run_for(200us);
  bed.client.host->crash();

  bed.network.run_for(6s);
  CHECK(bed.server.counters().open_sessions == 1);
  bed.check_nothing_left();
  bed.network.run_for(5min);
  CHECK(bed.server.counters().open_sessions == 0);
  CHECK(bed.server.counters().sessions_failed == 3);
}

TEST_CASE("a server that holds a request notices a dead client within a short timeout") {
  const SettingTexts settings{{"peer_timeout_ms", "100"}};
  Testbed bed({.server = settings, .client = settings});
  const Session session = bed.open();
  bed.network.run_for(2s);
  bed.start(session, kHold);
  bed.run_until_held(1);
  bed.network.partition(*bed.client.host, *bed.server.host);
  bed.network.run_for(130ms);
  CHECK(bed.server.held.front().abandoned());
}

TEST_CASE("a response that was lost in an outage arrives soon after it, and the session lives") {
  Testbed bed;
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold);
  bed.run_until_held(1);
  bed.network.partition(*bed.server.host, *bed.client.host);
  bed.network.run_for(3600ms);
  bed.server.held[0].respond();
  bed.network.run_for(100ms);
  bed.network.heal(*bed.server.host, *bed.client.host);
  bed.network.run_for(1s);
  CHECK(call.completions == 1);
  CHECK(call.ending == kSuccess);

  bed.network.run_for(1300ms);
  bed.start(session, kHold);
  bed.network.run_for(1s);
  CHECK(session.status().ok());
}

TEST_CASE("a pause too long for a header to state is not taken for a round trip") {
  Testbed bed;
  const Session session = bed.open();
  REQUIRE(bed.echoes(session));
  bed.client.host->stall(10s);
  REQUIRE(bed.echoes(session));
  CHECK(bed.server->stats().rtt.quantile(1) < 1ms);
}

TEST_CASE("a loss is soon repaired, though an acknowledgement waited out a pause before it") {
  Testbed bed;
  const Session session = bed.open();
  const Duration pause = GENERATE(as<Duration>(), 100ms, 1min);
  for (int round = 0; round < 10; ++round) {
    // The acknowledgement of this response's Release arrives during the pause.
    REQUIRE(bed.echoes(session, 100'000));
    bed.client.host->stall(pause);
    bed.network.run_for(pause);
  }
  bed.lose_next(wire::FrameType::kRequest);
  const Call& call = bed.start(session, kEcho);
  CHECK(bed.finish(call) == kSuccess);
  CHECK(call.took < 50ms);
}

TEST_CASE("a peer that is always slow is soon no longer probed") {
  Testbed bed;
  bed.server->serve(kSpare, [&](Request request) {
    bed.server.host->stall(50ms);
    request.respond();
  });
  const Session session = bed.open();
  const auto probes_of_calls = [&] {
    const std::uint64_t before = bed.client.counters().probes_sent;
    for (int call = 0; call < 30; ++call) REQUIRE(bed.call(session, kSpare) == kSuccess);
    return bed.client.counters().probes_sent - before;
  };
  CHECK(probes_of_calls() > 0);
  CHECK(probes_of_calls() < 10);
}

TEST_CASE("sessions that were waiting to connect do so after a pause") {
  const SettingTexts settings = shared_credentials("psk");
  Testbed bed({settings, settings});
  std::vector<Session> sessions(80);
  for (Session& session : sessions) session = bed.client.connect(bed.server);
  const auto count = [&](SessionState state) {
    return std::ranges::count(sessions, state, &Session::state);
  };
  bed.run_until([&] { return count(SessionState::kConnected) != 0; });
  bed.client.host->stall(6s);
  bed.run_until([&] { return count(SessionState::kConnecting) == 0; });
  CHECK(count(SessionState::kFailed) == 0);
}

TEST_CASE("sessions that were waiting to connect to a dead peer fail with the others, and alike") {
  Testbed bed;
  bed.server.host->crash();
  std::vector<Session> sessions(100);
  for (Session& session : sessions) session = bed.client.connect(bed.server);
  bed.network.run_for(5100ms);
  CHECK_THAT(message_of(sessions.front().status()), has_text("no answer within 5000 ms"));
  CHECK(sessions.back().status() == sessions.front().status());
}

}  // namespace
}  // namespace rpc::test::behaviour
