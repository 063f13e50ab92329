// Every queue and pool has a bound. At the bound there is a quick refusal or a wait, and then
// recovery.
#include <array>
#include <utility>

#include "tests/behaviour/raw_peer.h"
#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

void check_overloaded(const absl::Status& status, std::string_view setting) {
  CHECK(cause_of(status) == Cause::kOverloaded);
  CHECK(status.code() == absl::StatusCode::kResourceExhausted);
  CHECK_THAT(message_of(status), has_text(setting));
}

TEST_CASE("max_pending_calls") {
  Testbed bed({.client = {{"max_pending_calls", "3"}}});
  const Session session = bed.open();
  for (int count = 0; count < 3; ++count) bed.start(session, kHold);
  check_overloaded(refusal_of(session), "max_pending_calls");
  CHECK(bed.client.counters().calls_refused == 1);
  CHECK(bed.echoes(bed.server.events.at(0).session));

  bed.server.held.clear();
  bed.finish_all();
  CHECK(bed.echoes(session));
  bed.check_nothing_left();
}

TEST_CASE("max_pending_requests") {
  Testbed bed({.server = {{"max_pending_requests", "3"}}});
  const Session session = bed.open();
  for (int count = 0; count < 3; ++count) bed.start(session, kHold);
  const Buffer payload = pattern(GENERATE(10, 100'000));
  const Call& extra = bed.start(session, kHold, payload, {.timeout = 1s});
  CHECK(bed.finish(extra) == not_run(Cause::kOverloaded));
  CHECK(extra.took < 1ms);
  check_overloaded(extra.status, "max_pending_requests");

  const Call& patient = bed.start(session, kEcho, payload);
  bed.network.run_for(20s);
  CHECK(patient.completions == 0);
  bed.server.held.pop_front();
  CHECK(bed.finish(patient) == kSuccess);
  CHECK((patient.payload == payload));
  CHECK(bed.server.handled == 4);
  bed.server.held.clear();
  bed.check_nothing_left();
}

TEST_CASE("max_sessions, of the server and of the client") {
  const SettingTexts two{{"max_sessions", "2"}};
  Testbed bed(GENERATE(true, false) ? Setup{.server = two} : Setup{.client = two});
  const Session first = bed.open();
  const Session second = bed.open();
  const Session third = bed.client.connect(bed.server);
  bed.network.run_for(1ms);
  CHECK(third.state() == SessionState::kFailed);
  check_overloaded(third.status(), "max_sessions");
  CHECK(bed.echoes(first));

  second.close();
  bed.network.run_for(100ms);
  CHECK(bed.echoes(bed.client.connect(bed.server)));
}

TEST_CASE("a call that was returned can be cancelled, and is known not to have run") {
  const bool lacks_slot = GENERATE(true, false);
  Testbed bed({.server = {{lacks_slot ? "max_inbound_slots" : "max_pending_requests", "1"}}});
  const Session session = bed.open();
  const std::size_t taken = lacks_slot ? 2 : 1;
  for (std::size_t count = 0; count < taken; ++count) bed.start(session, kHold);
  bed.run_until_held(taken);
  const Call& returned = bed.start(session, kEcho, pattern(GENERATE(10, 100'000)));
  bed.network.run_for(500us);
  CHECK(bed.server.counters().requests_held_back > 0);
  session.cancel(returned.id);
  CHECK(bed.finish(returned) == not_run(Cause::kCancelled));
  bed.server.held.clear();
  bed.check_nothing_left();
  CHECK(bed.server.handled == taken);
}

TEST_CASE("a long request that finds no slot is returned once, and not for each fragment") {
  Testbed bed({.server = {{"max_inbound_slots", "0"}}});
  const Session session = bed.open();
  bed.start(session, kHold);
  bed.run_until_held(1);
  const Call& returned = bed.start(session, kEcho, pattern(15'000));
  bed.run_until([&] { return bed.client.counters().slot_waits > 0; });
  session.cancel(returned.id);
  bed.network.run_for(1ms);
  CHECK(bed.server.counters().requests_held_back == 1);
}

TEST_CASE("a late copy of a returned request does not run, even if there is room by then") {
  Testbed bed({.server = {{"max_inbound_slots", "1"}}});
  const Session session = bed.open();
  for (int count = 0; count < 2; ++count) bed.start(session, kHold);
  bed.run_until_held(2);
  RawPeer peer(bed, bed.server);
  peer.connect();
  const Frame request = RawPeer::request(1, 1, kEcho, pattern(10));
  peer.send({request});
  REQUIRE(bed.server.counters().requests_held_back == 1);

  bed.server.held.clear();
  session.close();
  bed.network.run_for(10ms);
  peer.send({request});
  CHECK(bed.server.handled == 2);
  peer.send({RawPeer::request(1, 2, kEcho, pattern(10))});
  CHECK(bed.server.handled == 3);
}

TEST_CASE("calls that are returned run exactly once, whatever is lost, repeated or overtaken") {
  const std::string setting = GENERATE("max_inbound_slots", "max_pending_requests");
  const std::uint64_t seed = GENERATE(range(1, 11));
  Testbed bed(
      {.server = {{setting, "5"}},
       .network = {
           .seed = seed,
           .faults = {.loss = 0.1, .duplication = 0.2, .reordering = 0.2, .max_delay = 3ms}}});
  std::vector<int> runs(300);
  bed.server->serve(kSpare, [&](Request request) {
    ++runs.at(decode<std::size_t>(request.payload()));
    bed.server->run_after(1ms, [request = std::move(request)]() mutable { request.respond(); });
  });
  const std::array sessions{bed.open(), bed.open()};
  for (std::size_t call = 0; call < runs.size(); ++call) {
    bed.start(sessions.at(call % 2), kSpare,
              joined(encode(call), pattern(call % 5 == 0 ? 4000 : 8)));
    if (call % 50 == 0) bed.network.run_for(call == 150 ? 3s : 2ms);
  }
  CHECK(bed.finish_all() == 0);
  CHECK(runs == std::vector<int>(300, 1));
  CHECK(bed.server.counters().requests_held_back > 0);
  bed.check_nothing_left();
}

TEST_CASE("max_posted_tasks") {
  Testbed bed({.client = {{"max_posted_tasks", "4"}}});
  int runs = 0;
  for (int count = 0; count < 4; ++count) REQUIRE_OK(bed.client->post([&] { ++runs; }));
  check_overloaded(bed.client->post([&] { ++runs; }), "max_posted_tasks");
  bed.network.run_for(1ms);
  REQUIRE_OK(bed.client->post([&] { ++runs; }));
  bed.network.run_for(1ms);
  CHECK(runs == 5);
}

const SettingTexts kLittleMemory{{"memory_limit_bytes", "16777216"},
                                 {"max_message_bytes", "4194304"},
                                 {"receive_budget_bytes", "4194304"}};

/// Takes all that the pool gives out.
std::vector<MsgBuf> hoard(const Node& node) {
  std::vector<MsgBuf> buffers;
  for (std::size_t size = 1 << 20; size >= 64; size /= 2) {
    for (auto buffer = node->allocate(size); buffer.ok(); buffer = node->allocate(size)) {
      buffers.push_back(*std::move(buffer));
    }
  }
  return buffers;
}

TEST_CASE("memory_limit_bytes of a caller") {
  Testbed bed({.client = kLittleMemory});
  const Session session = bed.open();
  const Call& waiting = bed.start(session, kHold);
  bed.run_until_held(1);
  std::vector<MsgBuf> buffers = hoard(bed.client);
  CHECK(bed.client.counters().pool_bytes <= 16 << 20);
  check_overloaded(bed.client->allocate(1 << 20).status(), "memory_limit_bytes");
  check_overloaded(refusal_of(session, pattern(100'000)), "memory_limit_bytes");

  bed.server.held[0].respond(as_bytes("received all the same"));
  CHECK(bed.finish(waiting) == kSuccess);
  buffers.clear();
  bed.server.held.clear();
  CHECK(bed.echoes(session, 4 << 20));
  bed.check_nothing_left();
}

TEST_CASE("memory_limit_bytes of a server") {
  Testbed bed({.server = kLittleMemory});
  const Session session = bed.open();
  std::vector<MsgBuf> buffers = hoard(bed.server);
  // Nothing is known yet of this method's responses, so its request is not held back.
  bed.server->serve(kSpare, [](Request request) { request.respond(pattern(4 << 20)); });
  const Call& fitting = bed.start(session, kDownload, download(4 << 20));
  const Call& answer = bed.start(session, kSpare);
  CHECK(bed.finish(answer) == ran(Cause::kOverloaded));
  check_overloaded(answer.status, "memory_limit_bytes");
  CHECK(bed.finish(fitting) == kSuccess);

  const Call& upload = bed.start(session, kSink, pattern(1 << 20));
  bed.network.run_for(20s);
  CHECK(upload.completions == 0);
  buffers.clear();
  CHECK(bed.finish(upload) == kSuccess);
  CHECK(upload.took < 21s);
  bed.check_nothing_left();
}

TEST_CASE("memory_limit_bytes also bounds the responses that are not in the pool") {
  Testbed bed({.server = kLittleMemory});
  const Buffer response = pattern(1 << 20);
  bed.server->serve(kSpare, [&](Request request) { request.respond(MsgBuf::wrap(response, {})); });
  const Session session = bed.open();
  for (int count = 0; count < 40; ++count) bed.start(session, kSpare);
  bed.network.run_for(100us);
  CHECK(bed.server.counters().requests_handled < 16);
  CHECK(bed.finish_all() == 0);
}

TEST_CASE("slots are given back even if a new call overtakes the word that they are free") {
  Testbed bed({.server = {{"max_inbound_slots", "9"}}});
  const auto fill_slots = [&](const Session& session) {
    for (int count = 0; count < 10; ++count) bed.start(session, kEcho);
    return bed.finish_all();
  };
  const Session first = bed.open();
  REQUIRE(fill_slots(first) == 0);
  bed.lose_next(wire::FrameType::kFloor);
  bed.network.run_for(500ms);
  const std::uint64_t settled = bed.client.counters().packets_sent;
  bed.run_until([&] { return bed.client.counters().packets_sent > settled; });
  CHECK(bed.echoes(first));
  bed.network.run_for(100ms);
  CHECK(fill_slots(bed.open()) == 0);
}

TEST_CASE("a peer that keeps calling and takes no answers is cut off") {
  Testbed bed({.server = {{"slots", "4"}}});
  RawPeer peer(bed, bed.server);
  peer.connect();
  const Session session = bed.server.events.at(0).session;
  // Each answer fills a packet. A window of them may be in flight, and about as many queued.
  for (std::uint64_t generation = 1; generation <= 3000 && session.status().ok(); ++generation) {
    wire::PacketHeader header = peer.next_header();
    header.ack = wire::kFirstNumber;
    peer.exchange(
        data_packet(header, {RawPeer::request(0, generation, kDownload, download(1400))}));
  }
  check_overloaded(session.status(), "answers it did not take");
  CHECK(bed.server.counters().open_sessions == 0);
  CHECK(bed.echoes(bed.open()));
  bed.check_nothing_left();
}

}  // namespace
}  // namespace rpc::test::behaviour
