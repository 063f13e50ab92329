// Beside a greedy client, however many sessions it opens, another gets its share.
#include <algorithm>
#include <utility>

#include "tests/behaviour/load.h"
#include "tests/behaviour/raw_peer.h"
#include "tests/support/captured_log.h"

namespace rpc::test::behaviour {
namespace {

/// Fewer packets make bulk transfers quicker to simulate.
const sim::NetworkOptions kJumboFrames{.mtu = 9000};

TEST_CASE("a client that fills the queue of a slow handler delays another by a turn or two") {
  Testbed bed;
  GENERATE(true, false) ? serve_like_workers(bed.server, kSpare, 2ms, 4)
                        : serve_slowly(bed.server, kSpare, 2ms);
  Load victim(bed, {bed.open(bed.add_node())}, {kSpare, {}, {.timeout = 200ms}});
  Load greedy(bed, connect_many(bed, bed.client, GENERATE(1, 64)), {kSpare});
  greedy.keep_in_flight(1024);
  bed.network.run_for(100ms);
  victim.call_every(21ms);
  bed.network.run_for(1s);

  const Tally tally = victim.take_tally();
  CHECK(tally.refusals + tally.other_failures == 0);
  CHECK(tally.successes.size() >= 47);
  CHECK(tally.median() < 5 * 2ms);
  const Tally others = greedy.take_tally();
  CHECK(others.successes.size() > 450);
  CHECK(others.refusals + others.other_failures == 0);
}

TEST_CASE("peers get equal shares of a server's time, and not of its calls") {
  Testbed bed;
  constexpr MethodId kSlower = kSpare + 1;
  serve_slowly(bed.server, kSpare, 100us);
  serve_slowly(bed.server, kSlower, 1ms);
  Load quick(bed, {bed.open(bed.add_node())}, {kSpare});
  Load slow(bed, connect_many(bed, bed.client, 50), {kSlower});
  quick.keep_in_flight(100);
  slow.keep_in_flight(1000);
  bed.network.run_for(1s);
  CHECK(quick.take_tally().successes.size() > 4500);
  CHECK(slow.take_tally().successes.size() > 450);
}

TEST_CASE("a client that fills the receive budget does not delay another's 4 KiB") {
  const Buffer bulk(16 << 20);
  const Buffer small(4096);
  Testbed bed({.network = kJumboFrames});
  Load victim(bed, {bed.open(bed.add_node({}, {.mtu = 1500}))}, {kSink, small});
  Load greedy(bed, connect_many(bed, bed.client, GENERATE(1, 16)), {kSink, bulk});
  greedy.keep_in_flight(16);
  const auto bytes_received_in = [&](Duration time) {
    const std::uint64_t before = bed.server.counters().bytes_received;
    bed.network.run_for(time);
    return bed.server.counters().bytes_received - before;
  };
  bed.network.run_for(5ms);
  const std::uint64_t alone = bytes_received_in(40ms);
  victim.call_every(1ms);
  CHECK(bytes_received_in(40ms) > alone / 10 * 9);
  CHECK(alone > 100'000'000);
  const Tally tally = victim.take_tally();
  CHECK(tally.successes.size() == 40);
  CHECK(tally.median() < 500us);
  CHECK(bed.server.counters().messages_delayed > 0);
}

TEST_CASE(
    "a peer with 32 sessions leaves one with a single session a quarter of the link or more") {
  const Buffer upload(1 << 20);
  const Buffer wish = download(1 << 20);
  const Traffic traffic = GENERATE(true, false) ? Traffic{kSink, upload} : Traffic{kDownload, wish};
  Testbed bed({.network = kJumboFrames});
  Load modest(bed, {bed.open(bed.add_node())}, traffic);
  Load greedy(bed, connect_many(bed, bed.client, 32), traffic);
  modest.keep_in_flight(4);
  greedy.keep_in_flight(32);
  bed.network.run_for(40ms);
  // The link carries about 115 in that time.
  CHECK(modest.take_tally().successes.size() >= 115 / 4);
}

void check_deferring_client_waits(const SettingTexts& settings, std::size_t size, int calls) {
  const Buffer payload(size);
  Testbed bed({.server = settings, .network = kJumboFrames});
  const Session victim = bed.open(bed.add_node());
  const CapturedLog log;
  Load greedy(bed, connect_many(bed, bed.client, 4), {kHold, payload});
  greedy.keep_in_flight(calls);
  greedy.stop();
  bed.run_until([&] { return bed.server.counters().requests_held_back != 0; });
  bed.network.run_for(7s);
  CHECK_THAT(log.text(), has_text(bed.client.host->address() + " has all of memory_limit_bytes"));
  CHECK(std::ssize(bed.server.held) > calls / 3);
  CHECK(std::ssize(bed.server.held) < calls);
  CHECK(std::cmp_equal(greedy.in_flight(), calls));
  for (const std::size_t bytes : {std::size_t{32}, std::size_t{100'000}, size}) {
    CHECK(bed.echoes(victim, bytes));
  }

  while (greedy.in_flight() != 0) {
    for (Request& request : std::exchange(bed.server.held, {})) request.respond();
    bed.network.run_for(10ms);
  }
  CHECK(std::ssize(greedy.take_tally().successes) == calls);
  CHECK(std::cmp_equal(bed.server.handled, calls + 3));
  bed.check_nothing_left();
}

const SettingTexts kLittleMemory{{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "1MiB"}};

TEST_CASE("a client whose deferred requests would fill the pool waits, and others do not") {
  SECTION("long requests") { check_deferring_client_waits(kLittleMemory, 64 << 10, 256); }
  SECTION("short requests") { check_deferring_client_waits(kLittleMemory, 8000, 2048); }
}

TEST_CASE("the same with 256 requests of 16 MiB, and the default limits", "[.full]") {
  check_deferring_client_waits({}, 16 << 20, 256);
}

TEST_CASE("a client that asks for more large answers than the pool holds gets them all") {
  const Buffer wish = download(256 << 10);
  Testbed bed({.server = kLittleMemory, .network = kJumboFrames});
  const Session victim = bed.open(bed.add_node());
  Load greedy(bed, connect_many(bed, bed.client, GENERATE(1, 8)), {kDownload, wish});
  greedy.keep_in_flight(200);
  greedy.stop();
  bed.network.run_for(1ms);
  CHECK(bed.server.counters().requests_held_back > 0);
  CHECK(bed.echoes(victim, 1 << 20));
  bed.run_until([&] { return greedy.in_flight() == 0; });
  CHECK(greedy.take_tally().successes.size() == 200);
  CHECK(bed.server.handled == 201);
  bed.check_nothing_left();
}

TEST_CASE("a client that is owed more large answers than the pool holds fails no other's call") {
  Testbed bed({.server = kLittleMemory, .network = {.link_gbps = 1}});
  const Session greedy = bed.open();
  const Session victim = bed.open(bed.add_node());
  for (int count = 0; count < 100; ++count) bed.start(greedy, kHold);
  bed.run_until_held(100);
  const Buffer answer(256 << 10);
  for (Request& request : bed.server.held) request.respond(answer);
  bed.server.held.clear();
  CHECK(bed.server.counters().pool_bytes <= 12 << 20);

  // The link needs over 100 ms for those answers, so these calls are served beside them.
  const CallOptions soon{.timeout = 30ms};
  CHECK(bed.call(victim, kDownload, download(512 << 10), soon) == kSuccess);
  CHECK(bed.call(victim, kSink, pattern(512 << 10), soon) == kSuccess);
  // The limit holds 64 of the answers.
  CHECK(bed.finish_all() == 100 - 64);
  bed.check_nothing_left();
}

TEST_CASE("with max_concurrency, a client gets all the deferred answers that it asks for") {
  Testbed bed({.server = kLittleMemory, .network = kJumboFrames});
  const Buffer answer(256 << 10);
  const auto answer_later = [&](Request request) {
    bed.server->run_after(1ms, [&, kept = std::move(request)]() mutable { kept.respond(answer); });
  };
  bed.server->serve(kSpare, answer_later, {.max_concurrency = 1000});
  const Session session = bed.open();
  for (int count = 0; count < 20; ++count) REQUIRE(bed.call(session, kSpare) == kSuccess);
  for (int count = 0; count < 200; ++count) bed.start(session, kSpare);
  CHECK(bed.finish_all() == 0);
}

TEST_CASE("a client that would take every slot or pending request leaves another its share") {
  const std::string setting = GENERATE("max_inbound_slots", "max_pending_requests");
  Testbed bed({.server = {{setting, "1000"}}});
  const Session victim = bed.open(bed.add_node());
  const CapturedLog log;
  const std::vector<Session> sessions = connect_many(bed, bed.client, GENERATE(2, 20));
  for (std::size_t call = 0; call < 2000; ++call)
    bed.start(sessions[call % sessions.size()], kHold);
  bed.network.run_for(10s);
  const std::size_t taken = bed.server.held.size();
  CHECK(taken >= 800);
  CHECK(taken <= 821);
  CHECK_THAT(log.text(), has_text("has all of " + setting));
  // Once it has backed off, it asks about once a second for each session.
  const std::uint64_t returned = bed.server.counters().requests_held_back;
  bed.network.run_for(10s);
  CHECK(bed.server.counters().requests_held_back - returned <= 12 * sessions.size());

  for (int call = 0; call < 150; ++call) bed.start(victim, kHold);
  bed.network.run_for(1ms);
  CHECK(bed.server.held.size() == taken + 150);
  for (int round = 0; round < 20; ++round) {
    for (Request& request : std::exchange(bed.server.held, {})) request.respond();
    bed.network.run_for(200ms);
  }
  CHECK(bed.finish_all() == 0);
  CHECK(bed.server.handled == 2150);
  bed.check_nothing_left();
}

TEST_CASE("a client that would take every session leaves another its share") {
  Testbed bed({.server = {{"max_sessions", "1000"}}});
  const auto connected_of = [&](const Node& from, std::size_t count) {
    const std::vector<Session> sessions = connect_many(bed, from, count);
    bed.network.run_for(100ms);
    return std::pair(std::ranges::count(sessions, SessionState::kConnected, &Session::state),
                     sessions);
  };
  const auto greedy = connected_of(bed.client, 2000);
  CHECK(greedy.first == 800);
  CHECK(connected_of(bed.add_node(), 150).first == 150);
}

TEST_CASE(
    "what is held for a peer that withholds acknowledgements is bounded over all its sessions") {
  Testbed bed({.server = {{"max_peer_backlog_bytes", "4MiB"}}});
  const Session victim = bed.open();
  const CapturedLog log;
  RawPeer peer(bed, bed.server);
  // Each answer fills a packet, so these would take 22 MB.
  for (int session = 0; session < 40; ++session) {
    peer.connect();
    for (std::uint64_t generation = 1; generation <= 400; generation += 40) {
      wire::PacketHeader header = peer.next_header();
      header.ack = wire::kFirstNumber;
      std::vector<Frame> frames;
      frames.reserve(40);
      for (std::uint16_t slot = 0; slot < 40; ++slot) {
        frames.push_back(RawPeer::request(slot, generation, kDownload, download(1400)));
      }
      peer.exchange(data_packet(header, frames));
    }
  }
  // A buffer that has grown keeps its earlier, smaller rings, which are not counted.
  CHECK(bed.server.handled * 1400 < 2 * (4 << 20));
  CHECK(bed.server.counters().declined_packets > 0);
  CHECK_THAT(log.text(), has_text("max_peer_backlog_bytes"));
  CHECK(bed.echoes(victim));
}

TEST_CASE("a peer that is slow to take its answers is slowed down, and loses none") {
  const Buffer wish = download(1400);
  Testbed bed({.server = {{"max_peer_backlog_bytes", "256KiB"}}});
  Load slow(bed, connect_many(bed, bed.add_node({}, {.link_gbps = 1}), 8), {kDownload, wish});
  slow.keep_in_flight(8000);
  slow.stop();
  bed.run_until([&] { return slow.in_flight() == 0; });
  CHECK(slow.take_tally().successes.size() == 8000);
  CHECK(bed.server.handled == 8000);
  CHECK(bed.server.counters().declined_packets > 0);
}

TEST_CASE("a session whose packets are declined for long is not taken for a broken one") {
  Testbed bed(
      {.server = {{"max_peer_backlog_bytes", "64KiB"}}, .client = {{"peer_timeout_ms", "100"}}});
  const Session slow = bed.open();
  REQUIRE_OK(bed.server.events.at(0).session.configure({.rate_limit_gbps = 0.002}));
  const Session sibling = bed.open();
  for (int call = 0; call < 200; ++call) bed.start(slow, kDownload, download(1400));
  bed.network.run_for(10ms);
  const Call& declined = bed.start(sibling, kEcho);
  CHECK(bed.finish_all() == 0);
  CHECK(declined.took > 800ms);
}

}  // namespace
}  // namespace rpc::test::behaviour
