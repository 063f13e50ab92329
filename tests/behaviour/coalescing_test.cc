// Messages of a few packets are coalesced, and behave as any other long message does.
#include <algorithm>
#include <array>

#include "tests/behaviour/fragments_bed.h"

namespace rpc::test::behaviour {
namespace {

constexpr std::uint32_t kThreePackets = 4001;

struct CoalescingBed : FragmentsBed {
  /// Returns too soon for any of the server's timers to run.
  void send_fragment(std::uint16_t slot, std::uint32_t index, std::uint32_t size = kThreePackets) {
    peer.exchange(data_packet(peer.next_header(), {peer.fragment(slot, 1, size, index)}));
  }
  std::uint64_t budget_used() const { return server.counters().receive_budget_used_bytes; }
};

TEST_CASE("fragments that arrive in order take none of the receive budget") {
  CoalescingBed bed;
  for (const std::uint32_t index : {0, 1, 2}) {
    bed.send_fragment(0, index);
    CHECK(bed.budget_used() == 0);
  }
  CHECK((bed.payloads == std::vector<Buffer>{pattern(kThreePackets)}));
}

TEST_CASE("two messages each run once, whatever the order of their fragments and of a duplicate") {
  // Each number is a slot times three, plus an index.
  std::array<std::uint16_t, 7> order{0, 0, 1, 2, 3, 4, 5};
  CoalescingBed bed;
  const std::vector expected{pattern(kThreePackets), pattern(kThreePackets - 100)};
  do {
    CAPTURE(order);
    bed.peer.connect();
    for (const std::uint16_t number : order)
      bed.send_fragment(number / 3, number % 3, expected[number / 3].size());
    REQUIRE(std::ranges::is_permutation(std::exchange(bed.payloads, {}), expected));
  } while (std::ranges::next_permutation(order).found);
  CHECK(bed.server.counters().buffers_in_use == 0);
}

TEST_CASE("a message that stops half way joins the receive budget, and can still be finished") {
  CoalescingBed bed;
  bed.send_fragment(0, 0);
  bed.send_fragment(0, 1);
  bed.peer.idle_for(3s);
  CHECK(bed.budget_used() == kThreePackets);
  CHECK(bed.server.counters().buffers_in_use == 1);
  bed.send_fragment(0, 2);
  CHECK((bed.payloads == std::vector<Buffer>{pattern(kThreePackets)}));
}

TEST_CASE("a request that is cancelled between two fragments does not run") {
  CoalescingBed bed;
  bed.send_fragment(0, 0);
  bed.peer.send({{{.type = wire::FrameType::kCancel, .key = wire::make_key(0, 1)}}});
  bed.send_fragment(0, 1);
  bed.send_fragment(0, 2);
  CHECK(bed.payloads.empty());
  CHECK(bed.server.counters().buffers_in_use == 0);
}

TEST_CASE("a call that fails after its response has begun to arrive is known to have run") {
  Testbed bed;
  const Session session = bed.open();
  int fragments = 0;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    return !has_frame(datagram.data, wire::FrameType::kResponseFragment) || ++fragments == 1;
  });
  const Call& call = bed.start(session, kEcho, pattern(kThreePackets));
  bed.run_until([&] { return bed.client.counters().bytes_received > 2500; });
  session.cancel(call.id);
  CHECK(bed.finish(call) == ran(Cause::kCancelled));
}

TEST_CASE("a fragment of another shape is not joined to the message") {
  CoalescingBed bed;
  bed.send_fragment(0, 0);
  // These two sizes have fragments of the same length.
  bed.send_fragment(0, 1, kThreePackets + 1);
  bed.send_fragment(0, 2);
  CHECK(bed.payloads.empty());
  CHECK(bed.server.counters().malformed_packets == 1);
}

TEST_CASE("all the sessions together hold little outside the receive budget") {
  constexpr std::uint32_t kSessions = 100;
  constexpr std::uint32_t kBytes = 8000;
  CoalescingBed bed;
  for (std::uint32_t session = 1; session <= kSessions; ++session) {
    bed.peer.connect();
    bed.send_fragment(0, 0, kBytes);
    REQUIRE(session * kBytes - bed.budget_used() <= 256 << 10);
  }
}

TEST_CASE("a quick handler's long responses are held to its caller's share of memory") {
  Testbed bed({.server = {{"max_message_bytes", "262144"}, {"memory_limit_bytes", "4194304"}}});
  const Session session = bed.open();
  // Enough calls for the method to count as quick.
  for (int call = 0; call < 260; ++call)
    REQUIRE(bed.call(session, kDownload, download(60'000)) == kSuccess);
  for (int call = 0; call < 1000; ++call) bed.start(session, kDownload, download(60'000));
  CHECK(bed.finish_all() == 0);
  bed.check_nothing_left();
}

}  // namespace
}  // namespace rpc::test::behaviour
