// Packets that a link sends or receives several at a time fare as they would one by one.
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/packet/link_pair.h"

namespace rpc::test {
namespace {

using detail::wire::PacketHeader;

/// One batch of the initiator's packets, with one message in each, held back from the acceptor.
struct HeldBatch {
  explicit HeldBatch(std::size_t count, bool is_reply = false) {
    // A first batch grows the link's rings, which would otherwise cut the runs short.
    for (int index = 0; index < 64; ++index) pair.initiator.owner->write(8);
    pair.run_for(10ms);
    pair.initiator.owner->sent = 0;
    acceptor.owner->received.clear();
    if (is_reply) {
      acceptor.owner->write(8);
      acceptor.poll();
      pair.initiator.receive(take_packets(pair.initiator));
    }
    for (std::size_t index = 0; index < count; ++index) pair.initiator.owner->write(8);
    pair.initiator.poll();
    for (const RxPacket& packet : take_packets(pair.acceptor))
      datagrams.emplace_back(packet.data.begin(), packet.data.end());
    REQUIRE(datagrams.size() == count);
    for (const Buffer& datagram : datagrams) packets.push_back({.data = datagram});
  }

  std::span<const RxPacket> take_packets(Side& side) {
    pair.path.wait_until(pair.path.now() + 5us);
    return side.transport.receive(pair.path.now()).packets;
  }

  PacketHeader& header(std::size_t index) {
    return *reinterpret_cast<PacketHeader*>(datagrams[index].data());
  }

  /// Returns the header of what the acceptor sends at once.
  PacketHeader reply() {
    pair.acceptor.poll();
    const std::span<const RxPacket> replies = take_packets(pair.initiator);
    REQUIRE(replies.size() == 1);
    return detail::load<PacketHeader>(replies.front().data.data());
  }

  LinkPair pair{1, {}, LinkPair::Limits::kWideAndUnpacked};
  Side& acceptor = pair.acceptor;
  std::vector<Buffer> datagrams;
  std::vector<RxPacket> packets;
};

TEST_CASE("every sixteenth packet of a batch requests an acknowledgement, and so does the last") {
  const std::size_t count = GENERATE(2, 16, 17, 18, 32, 33, 50);
  // Only a reply of one packet may go without a request.
  const bool is_reply = GENERATE(false, true);
  HeldBatch batch(count, is_reply);
  for (std::size_t index = 0; index < count; ++index) {
    CAPTURE(count, is_reply, index);
    CHECK(((batch.header(index).flags & PacketHeader::kAckRequest) != 0) ==
          (index % 16 == 15 || index == count - 1));
  }
}

TEST_CASE("the packets of a burst are predicted, counted, and acknowledged at the last's request") {
  HeldBatch batch(6);
  const std::uint64_t bytes_before = batch.acceptor.counters.bytes_received;
  // The packet after a run takes the general path, and starts the next run.
  const auto [most_in_run, predicted] =
      GENERATE(table<std::size_t, std::size_t>({{0, 0}, {3, 4}, {5, 5}}));
  CHECK(batch.acceptor.receive(batch.packets, most_in_run) == predicted);
  CHECK(batch.acceptor.owner->received == std::vector<std::uint32_t>{0, 1, 2, 3, 4, 5});
  CHECK(batch.acceptor.counters.bytes_received - bytes_before == 6 * batch.datagrams[0].size());
  CHECK(+batch.reply().ack == batch.header(5).number + 1);
}

TEST_CASE("a bad packet in the middle of a burst is neither delivered nor acknowledged") {
  using Spoil = void (*)(HeldBatch&);
  const Spoil spoil = GENERATE(
      as<Spoil>(), [](HeldBatch& batch) { batch.header(3).token ^= 1; },
      [](HeldBatch& batch) { batch.header(3).link ^= 1; },
      [](HeldBatch& batch) { batch.header(3).kind = {}; },
      [](HeldBatch& batch) { batch.header(3).length -= 1; },
      [](HeldBatch& batch) { batch.header(3).ack += 100; },
      [](HeldBatch& batch) { batch.packets[3] = batch.packets[2]; },
      [](HeldBatch& batch) { batch.packets[3].data = batch.packets[3].data.first(4); },
      [](HeldBatch& batch) {
        detail::store(&batch.datagrams[3][sizeof(PacketHeader)], RecordingOwner::kMalformedId);
      });
  HeldBatch batch(6);
  spoil(batch);
  batch.acceptor.receive(batch.packets);
  CHECK(batch.acceptor.owner->received == std::vector<std::uint32_t>{0, 1, 2, 4, 5});
  const Counters& counters = batch.acceptor.counters;
  CHECK(counters.stray_packets + counters.malformed_packets + counters.duplicate_packets == 1);
  batch.acceptor.poll();
  // A packet of no known link also draws a Reset, which goes first.
  const Bytes ack = batch.take_packets(batch.pair.initiator).back().data;
  CHECK(+detail::load<PacketHeader>(ack.data()).ack == +batch.header(3).number);
}

TEST_CASE("a congestion mark in the middle of a burst is reported") {
  HeldBatch batch(6);
  batch.packets[3].congestion_marked = true;
  batch.acceptor.receive(batch.packets);
  CHECK(batch.reply().marks == 1);
}

TEST_CASE("the ack delay is that of a burst's last packet") {
  HeldBatch batch(6);
  SECTION("when the earlier packets waited longer") {
    for (std::size_t index = 0; index < 3; ++index) batch.packets[index].waited_ns = 1000;
    batch.acceptor.receive(batch.packets);
  }
  SECTION("when the first of the burst fills a gap") {
    batch.acceptor.receive({&batch.packets[1], 1});
    batch.pair.path.wait_until(batch.pair.path.now() + 1us);
    batch.packets.erase(batch.packets.begin() + 1);
    batch.acceptor.receive(batch.packets);
  }
  CHECK(+batch.reply().ack_delay_ns == 0);
}

}  // namespace
}  // namespace rpc::test
