// Calls when nothing goes wrong.
#include <algorithm>
#include <optional>
#include <utility>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

TEST_CASE("messages of every size up to three datagrams arrive whole") {
  Testbed bed({.network = {.mtu = 300}});
  const Session session = bed.open();
  for (std::size_t size = 0; size <= 900; ++size) {
    INFO(size);
    REQUIRE(bed.echoes(session, size));
  }
  bed.check_nothing_left();
}

TEST_CASE("the default limit is 64 MiB") {
  Testbed bed({.network = {.mtu = 9000}});
  const Session session = bed.open();
  CHECK(session.stats().max_message_bytes == 64 << 20);
  CHECK(bed.echoes(session, 64 << 20));
  bed.check_nothing_left();
}

// Hidden, since it takes 2 GiB of memory. `./run test-full scale` runs it.
TEST_CASE("the limit can be raised to 1 GiB", "[.][huge]") {
  const SettingTexts settings{{"max_message_bytes", "1073741824"}, {"hugepages", "on"}};
  Testbed bed({.server = settings, .client = settings, .network = {.mtu = 9000}});
  bed.server->serve(kSpare, [](Request request) { request.respond(request.take_payload()); });
  MsgBuf message = must(bed.client->allocate(1 << 30));
  fill_pattern(message.bytes(), 1);
  const Response response = bed.open().call_and_wait(kSpare, std::move(message));
  REQUIRE_OK(response.status());
  CHECK(response.payload().size() == 1 << 30);
  CHECK(is_pattern(response.payload(), 1));
}

TEST_CASE("calls may start before the session connects, and need not know the response's size") {
  Testbed bed;
  const Session session = bed.client.connect(bed.server);
  CHECK(session.state() == SessionState::kConnecting);
  const Call& small = bed.start(session, kDownload, download(3));
  const Call& large = bed.start(session, kDownload, download(300'000));
  CHECK(bed.finish_all() == 0);
  CHECK(small.payload == pattern(3));
  CHECK((large.payload == pattern(300'000)));
  CHECK(session.peer() == bed.server.host->address());
}

TEST_CASE("the blocking call runs the endpoint, and its response owns its bytes") {
  Testbed bed;
  const Session session = bed.client.connect(bed.server);
  const Response first = session.call_and_wait(kEcho, as_bytes("first"));
  const Response second = session.call_and_wait(kEcho, as_bytes("other"));
  CHECK(as_text(first.payload()) == "first");
  CHECK(as_text(second.payload()) == "other");
  CHECK(session.call_and_wait(kHold, Bytes(), {.timeout = 1ms}).cause() ==
        Cause::kDeadlineExceeded);
}

TEST_CASE("deferred requests keep their payloads, and are answered in any order") {
  const std::size_t size = GENERATE(40, 40'000);
  Testbed bed;
  const Session session = bed.open();
  const Call& first = bed.start(session, kHold, pattern(size, 1));
  bed.run_until_held(1);
  const Call& second = bed.start(session, kHold, pattern(size, 2));
  bed.run_until_held(2);
  // This reuses the receive buffers.
  CHECK(bed.echoes(session, 100'000));

  bed.server.held[1].respond(bed.server.held[1].take_payload());
  CHECK(bed.finish(second) == kSuccess);
  CHECK(first.completions == 0);
  bed.server.held[0].respond(bed.server.held[0].payload());
  CHECK(bed.finish(first) == kSuccess);
  CHECK((first.payload == pattern(size, 1)));
  CHECK((second.payload == pattern(size, 2)));
  CHECK_THROWS_AS(bed.server.held[0].respond(), UsageError);
  bed.server.held.clear();
  bed.check_nothing_left();
}

TEST_CASE("a small call costs two packets and one round trip") {
  Testbed bed;
  const Session session = bed.open();
  bed.network.reset_stats();
  for (int count = 0; count < 1000; ++count) {
    const Call& call = bed.start(session, kEcho, pattern(32));
    bed.finish(call);
    REQUIRE(call.took < 7us);
  }
  CHECK(bed.network.stats().sent_packets <= 2010);
}

TEST_CASE("calls that are ready together share datagrams, unless packing is off") {
  const bool packing = GENERATE(true, false);
  const SettingTexts settings{{"packing", packing ? "on" : "off"}};
  Testbed bed({.server = settings, .client = settings});
  const Session session = bed.open();
  const auto call_twenty_times = [&] {
    for (int count = 0; count < 20; ++count) bed.start(session, kEcho, pattern(32));
    CHECK(bed.finish_all() == 0);
  };
  // A fresh session has a small send buffer, and so makes small packets.
  const std::deque<Sent>& sent = bed.capture();
  call_twenty_times();
  CHECK(sent.at(0).data.size() <= 256);
  bed.capture();
  call_twenty_times();
  for (const auto type : {wire::FrameType::kRequest, wire::FrameType::kResponse}) {
    const auto carries = [type](const Sent& datagram) { return has_frame(datagram.data, type); };
    CHECK(std::ranges::count_if(sent, carries) == (packing ? 1 : 20));
  }
}

TEST_CASE("a session runs as many calls at once as it has slots, and the rest wait in order") {
  Testbed bed;
  const Session session = bed.open();
  REQUIRE(session.stats().slots == 1024);
  for (std::size_t index = 0; index < 3000; ++index) bed.start(session, kHold, encode(index));
  bed.network.run_for(100ms);
  CHECK(bed.server.held.size() == 1024);
  for (std::size_t index = 0; index < 3000; ++index) {
    bed.run_until_held(1);
    REQUIRE(decode<std::size_t>(bed.server.held.front().payload()) == index);
    bed.server.held.front().respond();
    bed.server.held.pop_front();
  }
  CHECK(bed.finish_all() == 0);
  bed.check_nothing_left();
}

TEST_CASE("a small call does not wait for a large one of its session") {
  Testbed bed;
  const Session session = bed.open();
  const Call& large = bed.start(session, kEcho, pattern(4'000'000));
  for (int count = 0; count < 10; ++count) {
    bed.network.run_for(100us);
    const Call& small = bed.start(session, kEcho);
    CHECK(bed.finish(small) == kSuccess);
    CHECK(small.took < 150us);
  }
  CHECK(large.completions == 0);
  CHECK(bed.finish(large) == kSuccess);
}

TEST_CASE("the two sides agree on the smaller of their limits") {
  Testbed bed({.server = {{"slots", "4"}}});
  const Node& narrow = bed.add_node({{"max_message_bytes", "50000"}}, {.mtu = 600});
  const Session session = bed.open(narrow);
  for (const Session& side : {session, bed.server.events.at(0).session}) {
    CHECK(side.stats().slots == 4);
    CHECK(side.stats().max_message_bytes == 50'000);
    CHECK(side.stats().max_datagram_bytes == 572);
    CHECK(bed.echoes(side, 50'000));
  }
}

TEST_CASE("a handler can call its client back, and an endpoint can call itself") {
  Testbed bed;
  bed.server->serve(kSpare, [](Request request) {
    const Session back = request.session();
    const Buffer question = joined({}, request.payload());
    must(back.call(kDownload, question, {}, [outer = std::move(request)](Response inner) mutable {
      outer.respond(inner.take_payload());
    }));
  });
  for (const Node* caller : {&bed.client, &bed.server}) {
    const Session session = caller->connect(bed.server);
    const Call& call = bed.start(session, kSpare, download(20'000));
    CHECK(bed.finish(call) == kSuccess);
    CHECK((call.payload == pattern(20'000)));
  }
  bed.check_nothing_left();
}

TEST_CASE("the application's own memory is sent from and received into") {
  Testbed bed({.network = {.faults = {.loss = 0.02, .late_read = 0.2, .max_delay = 3ms}}});
  const Session session = bed.open();
  Buffer source = pattern(500'000, 5);
  Buffer target(600'000);
  int releases = 0;
  MsgBuf lent = MsgBuf::wrap(source, [&] {
    ++releases;
    fill_pattern(source, 6);
  });
  const Response response =
      session.call_and_wait(kEcho, std::move(lent), {.response_buffer = target});
  REQUIRE_OK(response.status());
  CHECK(response.payload().data() == target.data());
  CHECK(response.payload().size() == 500'000);
  CHECK(is_pattern(response.payload(), 5));
  CHECK(bed.client.counters().zero_copy_sends > 300);
  bed.check_nothing_left();
  CHECK(releases == 1);
}

TEST_CASE("counters add up") {
  Testbed bed;
  const Session session = bed.open();
  for (int count = 0; count < 5; ++count) bed.start(session, kEcho, pattern(5000));
  bed.start(session, kSpare);
  CHECK(bed.finish_all() == 1);
  bed.check_nothing_left();
  const Counters client = bed.client.counters();
  const Counters server = bed.server.counters();
  CHECK(client.calls_started == 6);
  CHECK(client.calls_succeeded == 5);
  CHECK(client.calls_failed == 1);
  CHECK(server.requests_handled == 5);
  CHECK(server.requests_refused == 1);
  CHECK(client.packets_sent == server.packets_received);
  CHECK(client.bytes_received == server.bytes_sent);
  CHECK(client.packets_sent + server.packets_sent == bed.network.stats().sent_packets);
  CHECK(client.retransmissions + server.retransmissions == 0);
}

}  // namespace
}  // namespace rpc::test::behaviour
