// Calls over a network that loses, repeats and reorders packets.
#include <bit>
#include <utility>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

/// The time that `count` calls take one after another, each moving 8 MB one way.
Duration time_of_bulk_calls(double loss, bool is_upload, int count) {
  const SettingTexts settings{{"cc", "none"}};
  Testbed bed({.server = settings, .client = settings});
  const Session session = bed.open();
  const Buffer bulk(8'000'000);
  bed.server->serve(kSpare, [&](Request request) { request.respond(MsgBuf::wrap(bulk)); });
  bed.network.set_faults({.loss = loss});
  const Time start = bed.network.now();
  for (int index = 0; index < count; ++index) {
    REQUIRE_OK(is_upload ? session.call_and_wait(kSink, MsgBuf::wrap(bulk)).status()
                         : session.call_and_wait(kSpare, Bytes()).status());
  }
  return bed.network.now() - start;
}

TEST_CASE("losing any one datagram of a session's life changes nothing but the time") {
  const std::size_t size = GENERATE(10, 4000);
  for (std::uint64_t victim = 0, sent = 1; victim < sent; ++victim) {
    INFO("datagram " << victim << " with messages of " << size);
    Testbed bed;
    sent = 0;
    bed.network.set_filter([&](const sim::Datagram&) { return sent++ != victim; });
    const Session session = bed.client.connect(bed.server);
    CHECK(bed.echoes(session, size));
    CHECK(bed.echoes(session, size));
    session.close();
    bed.check_nothing_left();
    CHECK(bed.server.handled == 2);
    CHECK(session.state() == SessionState::kClosed);
    CHECK(bed.server.counters().sessions_closed == 1);
  }
}

TEST_CASE("no three losses keep a short call waiting for a delayed acknowledgement") {
  const int calls = GENERATE(1, 2, 3);
  const Duration gap = GENERATE(2us, 30us);
  Testbed bed;
  constexpr unsigned kDatagrams = 10;
  for (unsigned losses = 0; losses < 1U << kDatagrams; ++losses) {
    if (std::popcount(losses) > 3) continue;
    INFO(calls << " calls, losing the datagrams in the mask " << losses);
    bed.network.set_filter(nullptr);
    const Session session = bed.open();
    bed.network.set_filter([left = losses](const sim::Datagram&) mutable {
      return (std::exchange(left, left >> 1) & 1) == 0;
    });
    const Time start = bed.network.now();
    for (int count = 0; count < calls; ++count) {
      bed.start(session, kEcho);
      bed.network.run_for(gap);
    }
    CHECK(bed.finish_all() == 0);
    CHECK(bed.network.now() - start < 5ms);
  }
}

TEST_CASE("a lost response is sent again without running the handler again") {
  Testbed bed;
  const Session session = bed.open();
  bed.lose_next(wire::FrameType::kResponse, 3);
  CHECK(bed.echoes(session));
  CHECK(bed.server.handled == 1);
  CHECK(bed.server.counters().retransmissions == 3);
}

TEST_CASE("a response is soon resent when the report of its loss is lost too") {
  Testbed bed;
  const Session session = bed.open();
  bed.network.run_for(500ms);
  int responses = 0;
  bool has_lost_report = false;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (has_frame(datagram.data, wire::FrameType::kResponse)) return ++responses != 1;
    return responses < 2 || std::exchange(has_lost_report, true);
  });
  const Call& first = bed.start(session, kEcho);
  bed.network.run_for(100us);
  bed.start(session, kEcho);
  CHECK(bed.finish_all() == 0);
  CHECK(has_lost_report);
  CHECK(first.took < 50ms);
}

TEST_CASE("a request that is resent while its first copy is merely late runs once") {
  Testbed bed;
  const Session session = bed.open();
  Buffer delayed;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (!delayed.empty() || !has_frame(datagram.data, wire::FrameType::kRequest)) return true;
    delayed = joined({}, datagram.data);
    return false;
  });
  const Call& call = bed.start(session, kHold);
  bed.run_until_held(1);
  bed.network.inject(*bed.client.host, *bed.server.host, delayed);
  bed.network.run_for(1ms);
  bed.server.held.front().respond();
  CHECK(bed.finish(call) == kSuccess);
  CHECK(bed.server.handled == 1);
  CHECK(bed.server.counters().duplicate_requests + bed.server.counters().duplicate_packets == 1);
}

TEST_CASE("only the lost fragments of a large message are resent") {
  Testbed bed;
  const Session session = bed.open();
  int fragments = 0;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    return !has_frame(datagram.data, wire::FrameType::kRequestFragment) || ++fragments % 100 != 0;
  });
  const std::size_t fragment_bytes = wire::fragment_bytes(wire::max_payload_bytes(1472));
  CHECK(bed.echoes(session, 999 * fragment_bytes + 1));
  CHECK(fragments == 1010);
  CHECK(bed.client.counters().retransmissions == 10);
}

TEST_CASE("the timeout adapts to a long path") {
  Testbed bed({.network = {.base_rtt = 40ms}});
  const Session session = bed.open();
  for (int count = 0; count < 10; ++count) CHECK(bed.echoes(session));
  const std::uint64_t probes = bed.client.counters().probes_sent;
  for (int count = 0; count < 10; ++count) CHECK(bed.echoes(session));
  CHECK(bed.client.counters().probes_sent == probes);
  CHECK(bed.client.counters().retransmissions == 0);
}

TEST_CASE("reordering alone soon stops causing retransmissions") {
  Testbed bed({.network = {.faults = {.reordering = 0.2, .max_delay = 10us}}});
  const Session session = bed.open();
  CHECK(bed.echoes(session, 4'000'000));
  CHECK(bed.client.counters().retransmissions < 30);
}

TEST_CASE("every fault together loses, corrupts and repeats nothing") {
  Testbed bed({.network = {.faults = {.loss = 0.05,
                                      .burst_loss = 0.002,
                                      .burst_packets = 6,
                                      .duplication = 0.1,
                                      .reordering = 0.2,
                                      .late_read = 0.1,
                                      .max_delay = 200us,
                                      .partial_send = 0.3}}});
  const Session session = bed.client.connect(bed.server);
  std::vector<std::pair<std::size_t, const Call*>> calls;
  for (std::size_t index = 0; index < 500; ++index) {
    const std::size_t size = index % 50 == 0 ? 200'000 : index * 7;
    calls.emplace_back(size, &bed.start(session, kEcho, pattern(size, size)));
  }
  bed.finish_all();
  for (const auto& [size, call] : calls) {
    CAPTURE(size, call->status);
    REQUIRE(call->ending == kSuccess);
    REQUIRE((call->payload == pattern(size, size)));
  }
  CHECK(bed.server.handled == 500);
  bed.check_nothing_left();
}

TEST_CASE("a sender does not overrun a slow receiver's small ring") {
  Testbed bed;
  const Node& slow = bed.add_node({}, {.rx_ring_packets = 64, .packet_cost = 5us});
  const Session session = bed.client.connect(slow);
  bed.start(session, kSink, pattern(2'000'000));
  for (int count = 0; count < 500; ++count) bed.start(session, kSink, pattern(1000));
  CHECK(bed.finish_all() == 0);
  CHECK(slow.counters().receive_overruns == 0);
}

TEST_CASE("8 MB calls keep 90% of their goodput at a loss of 1e-3, and 70% at 1e-2") {
  const bool is_upload = GENERATE(true, false);
  const std::chrono::duration<double> lossless = time_of_bulk_calls(0, is_upload, 4);
  CHECK(lossless / time_of_bulk_calls(1e-3, is_upload, 4) >= 0.9);
  CHECK(lossless / time_of_bulk_calls(1e-2, is_upload, 4) >= 0.7);
}

}  // namespace
}  // namespace rpc::test::behaviour
