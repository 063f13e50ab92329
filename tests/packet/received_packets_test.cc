#include "lib/packet/received_packets.h"

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "tests/support/catch.h"

namespace rpc::detail {
namespace {

/// Packets are named by their distance from the first, so packet 16 is the first after the wrap.
struct Inbox {
  using Edges = std::vector<std::uint32_t>;

  bool is_new(std::uint32_t packet) const { return received.is_new(wire::kFirstNumber + packet); }

  /// Returns whether any of them calls for an acknowledgement at once.
  bool arrive(std::initializer_list<std::uint32_t> packets, std::uint32_t oldest = 0) {
    for (const std::uint32_t packet : packets) {
      REQUIRE(is_new(packet));
      received.record(wire::kFirstNumber + packet,
                      {.oldest_bits = static_cast<std::uint16_t>(wire::kFirstNumber + oldest)},
                      Time());
    }
    return received.is_urgent();
  }

  /// The cumulative acknowledgement, and then the two ends of each range.
  Edges report(std::size_t max_ranges = 100) const {
    std::vector<wire::NumberRange> ranges(max_ranges);
    ranges.resize(received.list_ranges(std::as_writable_bytes(std::span(ranges))) /
                  sizeof(wire::NumberRange));
    Edges edges{received.ack() - wire::kFirstNumber};
    for (const auto [first, end] : ranges) {
      edges.insert(edges.end(), {first - wire::kFirstNumber, end - wire::kFirstNumber});
    }
    return edges;
  }

  ReceivedPackets received;
};

TEST_CASE("received packets form ranges, which join as gaps fill") {
  Inbox inbox;
  CHECK_FALSE(inbox.arrive({0, 1}));
  CHECK(inbox.received.has_pending_ack());
  CHECK(inbox.arrive({4, 7, 3}));
  CHECK(inbox.report() == Inbox::Edges{2, 3, 5, 7, 8});
  for (const std::uint32_t repeat : {0, 1, 3, 4, 7}) CHECK_FALSE(inbox.is_new(repeat));
  inbox.arrive({2, 6, 5});
  CHECK(inbox.report() == Inbox::Edges{8});
}

TEST_CASE("a gap may span the 32-bit wrap, and be split there") {
  Inbox inbox;
  inbox.arrive({0, 20, 16});
  CHECK(inbox.report() == Inbox::Edges{1, 16, 17, 20, 21});
  inbox.arrive({15});
  CHECK(inbox.report() == Inbox::Edges{1, 15, 17, 20, 21});
  CHECK_FALSE(inbox.is_new(15));
  CHECK_FALSE(inbox.is_new(16));
}

TEST_CASE("a gap that the sender no longer tracks is forgotten, and never filled") {
  Inbox inbox;
  inbox.arrive({2, 20});
  inbox.arrive({21}, 18);
  CHECK(inbox.report() == Inbox::Edges{18, 20, 22});
  for (const std::uint32_t late : {0, 2, 3, 17}) CHECK_FALSE(inbox.is_new(late));
  CHECK(inbox.is_new(18));
}

TEST_CASE("a number too far ahead or behind is not new") {
  Inbox inbox;
  inbox.arrive({5});
  CHECK(inbox.is_new(6 + 0xffff));
  for (const std::uint32_t far : {6U + 0x10000, 0x80000002U, 0xffffffffU})
    CHECK_FALSE(inbox.is_new(far));
}

TEST_CASE("a report that is short of room leaves out the newest ranges") {
  Inbox inbox;
  inbox.arrive({1, 3, 5});
  CHECK(inbox.report(2) == Inbox::Edges{0, 1, 2, 3, 4});
  CHECK(inbox.report(3) == Inbox::Edges{0, 1, 2, 3, 4, 5, 6});
}

}  // namespace
}  // namespace rpc::detail
