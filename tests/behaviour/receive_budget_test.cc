// Large messages take turns within the receive budget.
#include <algorithm>
#include <utility>

#include "tests/behaviour/raw_peer.h"
#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

constexpr std::uint32_t kMessageBytes = 1 << 20;
const SettingTexts kRoomForTwo{{"max_message_bytes", "1048576"},
                               {"receive_budget_bytes", "2097152"}};

TEST_CASE("messages over the budget wait at their senders, and all arrive") {
  Testbed bed({.server = kRoomForTwo});
  const bool are_requests = GENERATE(true, false);
  for (int peer = 0; peer < 4; ++peer) {
    const Node& node = bed.add_node();
    const Session session = are_requests ? node.connect(bed.server) : bed.server.connect(node);
    for (int count = 0; count < 3; ++count) {
      bed.start(session, are_requests ? kSink : kDownload,
                are_requests ? pattern(kMessageBytes) : download(kMessageBytes));
    }
  }
  std::uint64_t most_used = 0;
  for (int step = 0; step < 1000; ++step) {
    bed.network.run_for(5us);
    most_used = std::max(most_used, bed.server.counters().receive_budget_used_bytes);
  }
  CHECK(bed.finish_all() == 0);
  CHECK(most_used == 2 * kMessageBytes);
  CHECK(bed.server.counters().messages_delayed >= 10);
  CHECK(bed.server.counters().messages_evicted == 0);
  CHECK(bed.server.counters().bytes_received < 14 * kMessageBytes);
  bed.check_nothing_left();
}

TEST_CASE("a peer with many large messages does not hold up a peer with one") {
  Testbed bed({.server = kRoomForTwo});
  const Session modest = bed.open(bed.add_node());
  for (int count = 0; count < 30; ++count) {
    bed.start(bed.client.connect(bed.server), kSink, pattern(kMessageBytes));
  }
  bed.network.run_for(1ms);
  const Call& call = bed.start(modest, kSink, pattern(kMessageBytes));
  CHECK(bed.finish(call) == kSuccess);
  CHECK(bed.server.handled < 10);
  CHECK(bed.finish_all() == 0);
}

TEST_CASE("a peer that announces huge messages and sends nothing starves nobody") {
  Testbed bed;
  const Session session = bed.open();
  RawPeer idler(bed, bed.server);
  for (int sessions = 0; sessions < 4; ++sessions) {
    idler.connect();
    for (std::uint16_t slot = 0; slot < 100; ++slot) {
      idler.send({idler.fragment(slot, slot + 1, 64 << 20, 0)});
    }
  }
  CHECK(bed.server.counters().receive_budget_used_bytes == 192 << 20);
  CHECK(bed.server.counters().pool_bytes <= 260 << 20);

  CHECK(bed.echoes(session));
  for (int round = 0; round < 3; ++round) {
    const Call& call = bed.start(session, kSink, pattern(kMessageBytes));
    idler.idle_for(300ms);
    REQUIRE(call.completions == 1);
    CHECK(call.ending == kSuccess);
  }
  CHECK(bed.server.counters().messages_evicted > 0);
  CHECK(bed.server.counters().pool_bytes <= 330 << 20);
  bed.check_nothing_left();
}

TEST_CASE("a peer that trickles its messages starves nobody") {
  Testbed bed({.server = kRoomForTwo});
  const Session session = bed.open();
  RawPeer trickler(bed, bed.server);
  trickler.connect();
  const auto trickle = [&](std::uint32_t index) {
    trickler.send({trickler.fragment(0, 1, kMessageBytes, index)});
    trickler.send({trickler.fragment(1, 2, kMessageBytes, index)});
    trickler.idle_for(50ms);
  };
  trickle(0);
  const Call& call = bed.start(session, kSink, pattern(kMessageBytes));
  const bool repeats_itself = GENERATE(true, false);
  for (std::uint32_t index = 1; index < 20; ++index) trickle(repeats_itself ? 0 : index);
  CHECK(call.completions == 1);
  CHECK(call.ending == kSuccess);
}

TEST_CASE("a paused sender gives up its place, and its call still succeeds") {
  Testbed bed({.server = kRoomForTwo});
  const Session paused = bed.open();
  const Session other = bed.open(bed.add_node());
  const Call& first = bed.start(paused, kEcho, pattern(kMessageBytes, 1));
  const Call& second = bed.start(paused, kEcho, pattern(kMessageBytes, 2));
  bed.network.run_for(200us);
  bed.client.host->stall(2s);

  const Call& waiting = bed.start(other, kSink, pattern(kMessageBytes));
  CHECK(bed.finish(waiting) == kSuccess);
  CHECK(waiting.took < 300ms);
  CHECK(bed.finish_all() == 0);
  CHECK((first.payload == pattern(kMessageBytes, 1)));
  CHECK((second.payload == pattern(kMessageBytes, 2)));
  CHECK(bed.server.counters().messages_evicted >= 1);
  bed.check_nothing_left();
}

TEST_CASE("two endpoints that fill each other's budgets do not deadlock") {
  Testbed bed({.server = kRoomForTwo, .client = kRoomForTwo});
  const Session session = bed.open();
  for (int count = 0; count < 6; ++count) {
    bed.start(session, kEcho, pattern(kMessageBytes));
    bed.start(bed.server.events.at(0).session, kEcho, pattern(kMessageBytes));
  }
  CHECK(bed.finish_all() == 0);
  bed.check_nothing_left();
}

TEST_CASE("a budget that could never hold the largest message is refused at the start") {
  sim::Network network;
  const auto endpoint = network.add_host().start({.settings = {{"receive_budget_bytes", "1000"}}});
  CHECK_THAT(message_of(endpoint.status()), has_text("receive_budget_bytes"));
}

TEST_CASE("small messages do not excuse a peer's stalled large ones") {
  Testbed bed({.server = kRoomForTwo});
  const Session session = bed.open();
  RawPeer idler(bed, bed.server);
  idler.connect();
  idler.send({idler.fragment(0, 1, kMessageBytes, 0)});
  idler.send({idler.fragment(1, 2, kMessageBytes - 4096, 0)});
  const Call& call = bed.start(session, kSink, pattern(kMessageBytes));
  for (std::uint64_t id = 3; id < 20; ++id) {
    idler.send({idler.fragment(2, id, 1, 0)});
    idler.idle_for(50ms);
  }
  CHECK(call.completions == 1);
  CHECK(call.ending == kSuccess);
}

TEST_CASE("a receiver's own pause evicts nobody") {
  Testbed bed({.server = {{"max_message_bytes", "1048576"}, {"receive_budget_bytes", "33554432"}}});
  for (int peer = 0; peer < 40; ++peer) {
    bed.start(bed.add_node({{"hugepages", "off"}}).connect(bed.server), kSink,
              pattern(kMessageBytes));
  }
  bed.network.run_for(3ms);
  bed.server.host->stall(200ms);
  CHECK(bed.finish_all() == 0);
  CHECK(bed.server.counters().messages_delayed > 0);
  CHECK(bed.server.counters().messages_evicted == 0);
}

}  // namespace
}  // namespace rpc::test::behaviour
