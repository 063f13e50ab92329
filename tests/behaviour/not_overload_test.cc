// What only looks like overload gets no call refused or held back.
#include <string>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/packet/wire.h"
#include "tests/behaviour/load.h"

namespace rpc::test::behaviour {
namespace {

TEST_CASE("a burst that can be answered in time is not shed") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 100us);
  const Session session = bed.open();
  for (int round = 0; round < 3; ++round) {
    for (int call = 0; call < 180; ++call) bed.start(session, kSpare, {}, {.timeout = 20ms});
    CHECK(bed.finish_all() == 0);
  }
}

TEST_CASE("an idle server takes a call that its method usually could not answer in time") {
  Testbed bed;
  Duration time = 50ms;
  bed.server->serve(kSpare, [&](Request request) {
    bed.server.host->stall(time);
    request.respond();
  });
  const Session session = bed.open();
  for (int call = 0; call < 10; ++call) CHECK(bed.call(session, kSpare) == kSuccess);
  time = 100us;
  CHECK(bed.call(session, kSpare, {}, {.timeout = 1ms}) == kSuccess);
}

TEST_CASE("calls that time out in a handler that never answers are not taken for overload") {
  Testbed bed({.network = {.faults = {.loss = GENERATE(0.0, 0.01)}}});
  Load polls(bed, {bed.open()}, {kHold, {}, {.timeout = 20ms}});
  polls.call_at_random(100us);
  bed.network.run_for(500ms);
  const Tally tally = polls.take_tally();
  CHECK(tally.other_failures > 4000);
  CHECK(tally.refusals == 0);
}

TEST_CASE("a long message that is cancelled, or had a far shorter timeout, gets no other refused") {
  const bool is_upload = GENERATE(true, false);
  const MethodId method = is_upload ? kSink : kDownload;
  const Buffer large = is_upload ? Buffer(1 << 20) : download(1 << 20);
  Testbed bed({.network = {.link_gbps = 1, .mtu = 9000}});
  const Session session = bed.open(bed.add_node());
  Load bulk(bed, {bed.open()}, {method, large});
  bulk.keep_in_flight(2);
  const Call& cut = bed.start(session, method, large, {.timeout = GENERATE(12ms, 10'000ms)});
  bed.network.run_for(13ms);
  session.cancel(cut.id);
  REQUIRE(bed.finish(cut) != kSuccess);
  for (int call = 0; call < 5; ++call) bed.start(session, method, large, {.timeout = 1s});
  CHECK(bed.finish_all() == 1);
}

TEST_CASE("a long poll that times out gets no later burst shed") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 10us);
  const Session session = bed.open();
  bed.call(session, kHold, {}, {.timeout = 100ms});
  for (int call = 0; call < 8000; ++call) bed.start(session, kSpare, {}, {.timeout = 100ms});
  CHECK(bed.finish_all() == 1);
}

TEST_CASE("a session that overruns its rate limit gets no call of another session refused") {
  const Buffer payload(1000);
  Testbed bed;
  const Session limited = bed.open();
  REQUIRE_OK(limited.configure({.rate_limit_gbps = 0.01}));
  Load flood(bed, {limited}, {kSink, payload, {.timeout = 20ms}});
  Load other(bed, {bed.open()}, {kSink, payload, {.timeout = 20ms}});
  flood.call_at_random(100us);
  other.call_at_random(100us);
  bed.network.run_for(300ms);
  CHECK(flood.take_tally().refusals > 1000);
  const Tally tally = other.take_tally();
  CHECK(tally.successes.size() > 2500);
  CHECK(tally.refusals + tally.other_failures == 0);
}

TEST_CASE(
    "a queue that other calls keep, and that leaves time enough, gets none refused for long") {
  const Buffer small(1000);
  const Buffer large(8 << 20);
  // The queue is just over the throttle's first target of 5 ms, or well over it.
  const int window_bytes = GENERATE(72'000, 81'000, 120'000);
  const bool is_own_queue = GENERATE(false, true);
  CAPTURE(window_bytes, is_own_queue);
  Testbed bed({.server = {{"receive_window_bytes", std::to_string(window_bytes)}},
               .client = {{"cc", "none"}},
               .network = {.link_gbps = 0.1, .mtu = 9000}});
  const Session session = is_own_queue ? bed.open() : bed.open(bed.add_node());
  Load bulk(bed, {bed.open()}, {kSink, large});
  bulk.keep_in_flight(2);
  REQUIRE(bed.call(session, kHold, {}, {.timeout = 20ms}) != kSuccess);
  Load polls(bed, {session}, {kHold});
  polls.keep_in_flight(64);
  Load modest(bed, {session}, {kSink, small, {.timeout = 20ms}});
  modest.call_every(1ms);
  bed.network.run_for(600ms);
  modest.take_tally();
  bed.network.run_for(400ms);
  const Tally tally = modest.take_tally();
  CHECK(tally.median() > 4ms);
  CHECK(tally.refusals + tally.other_failures == 0);
}

TEST_CASE("a session that gets a rate limit before its Ping is answered gets no call refused") {
  Testbed bed;
  Load other(bed, {bed.open()}, {kEcho, {}, {.timeout = 20ms}});
  const Session limited = bed.open();
  REQUIRE(bed.call(limited, kHold, {}, {.timeout = 20ms}) != kSuccess);
  bed.start(limited, kEcho, {}, {.timeout = 20ms});
  REQUIRE_OK(limited.configure({.rate_limit_gbps = 1}));
  other.call_every(100us);
  bed.network.run_for(100ms);
  CHECK(other.take_tally().refusals == 0);
}

TEST_CASE("a session that ends before its Ping is answered gets no call of another refused") {
  Testbed bed;
  Load other(bed, {bed.open()}, {kEcho, {}, {.timeout = 20ms}});
  const Session brief = bed.open();
  REQUIRE(bed.call(brief, kHold, {}, {.timeout = 20ms}) != kSuccess);
  bed.network.run_for(5ms);
  // The next packet has the Ping. It is answered with a Reset, as if the server had lost the
  // session.
  std::vector<Buffer> sent;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (&datagram.from != bed.client.host || !sent.empty()) return true;
    sent.emplace_back(datagram.data.begin(), datagram.data.end());
    return false;
  });
  bed.start(brief, kEcho, {}, {.timeout = 20ms});
  bed.network.run_for(1us);
  REQUIRE(sent.size() == 1);
  const auto lost = detail::load<detail::wire::PacketHeader>(sent.front().data());
  const detail::wire::PacketHeader reset{
      .kind = detail::wire::Kind::kReset, .length = sizeof(reset), .token = lost.token};
  bed.network.inject(*bed.server.host, *bed.client.host, detail::bytes_of(reset));
  bed.network.run_for(50us);
  REQUIRE(brief.state() == SessionState::kFailed);

  other.call_every(100us);
  bed.network.run_for(100ms);
  CHECK(other.take_tally().refusals == 0);
  bed.network.set_filter({});
}

TEST_CASE("requests that were cancelled in their queue do not count as work ahead") {
  Testbed bed;
  serve_like_workers(bed.server, kSpare, 100ms, 4);
  const Session session = bed.open();
  for (int call = 0; call < 10; ++call) bed.call(session, kSpare);
  std::vector<CallId> calls(200);
  for (CallId& call : calls) call = bed.start(session, kSpare).id;
  bed.network.run_for(1ms);
  for (const CallId call : calls) session.cancel(call);
  CHECK(bed.call(session, kSpare, {}, {.timeout = 2s}) == kSuccess);
  CHECK(bed.server.counters().requests_shed == 0);
  bed.check_nothing_left();
}

TEST_CASE("one peer's hopeless timeouts get no burst of another's shed") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 1ms);
  const Session session = bed.open();
  Load hopeless(bed, {bed.open(bed.add_node())}, {kSpare, {}, {.timeout = 1500us}});
  for (int call = 0; call < 20; ++call) bed.call(session, kSpare);
  hopeless.call_every(200us);
  bed.network.run_for(10ms);
  hopeless.stop();
  REQUIRE(bed.server.counters().requests_shed > 0);
  for (int call = 0; call < 800; ++call) bed.start(session, kSpare, {}, {.timeout = 1s});
  CHECK(bed.finish_all() == 0);
}

const SettingTexts kSmallPool{{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "1MiB"}};

TEST_CASE("a burst of queued calls with large answers loses none, and leaves nobody held back") {
  const Buffer answer(256 << 10);
  Testbed bed({.server = kSmallPool, .network = {.mtu = 9000}});
  bed.server->serve(kSpare, [&](Request request) {
    bed.server.host->stall(20us);
    request.respond(answer);
  });
  const Session other = bed.open(bed.add_node());
  bed.start(other, kHold, pattern(8));
  Load burst(bed, {bed.open()}, {kSpare});
  burst.stop();
  for (const std::size_t calls : {5, 500}) {
    burst.keep_in_flight(calls);
    bed.run_until([&] { return burst.in_flight() == 0; });
    CHECK(burst.take_tally().successes.size() == calls);
  }
  CHECK(bed.call(other, kSpare, {}, {.timeout = 1ms}) == kSuccess);
}

TEST_CASE("a tiny call passes those that wait for memory, which it may be meant to free") {
  const Buffer payload(8000);
  Testbed bed({.server = kSmallPool, .network = {.mtu = 9000}});
  const Session session = bed.open();
  for (int call = 0; call < 700; ++call) bed.start(bed.client.connect(bed.server), kHold, payload);
  bed.network.run_for(100ms);
  for (int call = 0; call < 2000; ++call) bed.start(session, kHold, payload);
  const Call& queued = bed.start(session, kEcho);
  bed.network.run_for(10s);
  REQUIRE(bed.server.held.size() < 1500);
  CHECK(queued.completions == 1);
  CHECK(bed.call(session, kEcho, {}, {.timeout = 1ms}) == kSuccess);
}

TEST_CASE("packets are declined no longer than the backlog lasts") {
  Testbed bed(
      {.server = {{"max_peer_backlog_bytes", "0"}}, .network = {.seed = GENERATE(range(1U, 9U))}});
  const std::vector<Session> sessions = connect_many(bed, bed.client, 3);
  bed.network.run_for(10ms);
  bed.network.set_faults({.loss = 0.1, .reordering = 0.1});
  for (std::size_t call = 0; call < 200; ++call) {
    bed.start(sessions[call % 3], kDownload, download(call % 7 == 0 ? 20'000 : 1400));
    bed.network.run_for(20us);
  }
  const Time started_at = bed.network.now();
  CHECK(bed.finish_all() == 0);
  CHECK(bed.network.now() - started_at < 2s);
}

}  // namespace
}  // namespace rpc::test::behaviour
