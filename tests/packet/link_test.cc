// What a link promises its owner, tested with no calls above it.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "tests/packet/link_pair.h"

namespace rpc::test {
namespace {

std::vector<int> count_each(const std::vector<std::uint32_t>& ids, std::size_t size) {
  std::vector<int> counts(size);
  for (const std::uint32_t id : ids) ++counts.at(id);
  return counts;
}

void check_fates(const RecordingOwner& sender, const RecordingOwner& receiver) {
  const std::vector<int> deliveries = count_each(receiver.received, sender.sent);
  const std::vector<int> losses = count_each(sender.lost, sender.sent);
  for (std::uint32_t id = 0; id < sender.sent; ++id) {
    if (std::max(deliveries[id], losses[id]) == 1) continue;
    FAIL("message " << id << ": " << deliveries[id] << " deliveries, " << losses[id] << " losses");
  }
}

TEST_CASE("each message is delivered or reported lost, neither twice, and the link settles") {
  const PipeFaults faults = GENERATE(
      PipeFaults{.loss = 0.3}, PipeFaults{.duplication = 0.3, .reordering = 0.3},
      PipeFaults{.loss = 0.05, .duplication = 0.1, .reordering = 0.1, .partial_send = 0.3});
  std::size_t losses = 0;
  for (std::uint64_t seed = 1; seed <= 25; ++seed) {
    CAPTURE(seed, faults.loss, faults.reordering);
    LinkPair pair(seed, faults);
    pair.send_bursts();
    REQUIRE(pair.settles());
    check_fates(*pair.initiator.owner, *pair.acceptor.owner);
    check_fates(*pair.acceptor.owner, *pair.initiator.owner);

    // Copies that were still on the path change nothing.
    pair.run_for(3s);
    check_fates(*pair.initiator.owner, *pair.acceptor.owner);
    check_fates(*pair.acceptor.owner, *pair.initiator.owner);
    CHECK(pair.initiator.counters.malformed_packets + pair.acceptor.counters.malformed_packets ==
          0);
    losses += pair.initiator.owner->lost.size();
  }
  CHECK(losses > 0);
}

TEST_CASE("repeats and partial sends alone lose nothing") {
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    CAPTURE(seed);
    LinkPair pair(seed, {.duplication = 0.2, .partial_send = 0.5});
    pair.send_bursts();
    REQUIRE(pair.settles());
    CHECK(pair.initiator.owner->lost.size() + pair.acceptor.owner->lost.size() == 0);
    check_fates(*pair.initiator.owner, *pair.acceptor.owner);
    check_fates(*pair.acceptor.owner, *pair.initiator.owner);
  }
}

TEST_CASE("a packet that the transport refuses keeps no reference to its body") {
  LinkPair pair(1, {});
  REQUIRE(pair.settles());
  pair.path.faults.partial_send = 1;
  detail::TxQueue& tx = pair.initiator.multiplexer.context().tx;
  Buffer memory = pattern(100);
  bool is_released = false;
  tx.add({}, as_bytes("head"), memory,
         detail::Access::hold(MsgBuf::wrap(memory, [&] { is_released = true; }), {}), true);
  REQUIRE(tx.send() == detail::TxQueue::Taken::kNone);
  CHECK(is_released);

  std::ranges::fill(memory, std::byte{0});
  pair.path.faults = {};
  REQUIRE(tx.send() == detail::TxQueue::Taken::kAll);
  const Bytes sent = pair.acceptor.transport.receive(pair.path.now() + 1ms).packets.back().data;
  CHECK(same_bytes(sent.subspan(4), pattern(100)));
}

}  // namespace
}  // namespace rpc::test
