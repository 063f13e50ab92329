#include "lib/packet/sent_packets.h"

#include <array>
#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/support/catch.h"

namespace rpc::detail {
namespace {

using namespace std::chrono_literals;
using Packets = std::vector<std::uint64_t>;
using Ranges = std::vector<wire::NumberRange>;

/// Packets 0 to 19, all sent at time zero. Packet 16 is the first after the wrap.
struct Flight {
  Flight() {
    for (const std::byte& place : bytes) {
      sent.add(
          {.sent_at = Time(), .origin = reinterpret_cast<std::uintptr_t>(&place), .size = 100});
    }
  }

  /// Returns whether the ranges were well formed.
  bool acknowledge(std::uint32_t before, Ranges ranges = {}) {
    for (wire::NumberRange& range : ranges) {
      range = {wire::kFirstNumber + range.first, wire::kFirstNumber + range.end};
    }
    acked = {};
    return sent.acknowledge(wire::kFirstNumber + before, std::as_bytes(std::span(ranges)), acked);
  }

  Packets lost_by(Duration elapsed) {
    Packets lost;
    sent.detect_lost(Time(elapsed), 8us, [&](const SentPacket& packet) {
      lost.push_back(packet.buffered() - bytes.data());
    });
    return lost;
  }

  std::array<std::byte, 20> bytes{};
  SentPackets sent;
  SentPackets::Acked acked;
};

TEST_CASE("acknowledgements count each packet once, across the 32-bit wrap") {
  Flight flight;
  REQUIRE(flight.acknowledge(10, {{14, 18}}));
  CHECK(flight.acked.packets == 14);
  CHECK(flight.sent.largest_acked().buffered() == &flight.bytes[17]);
  REQUIRE(flight.acknowledge(5, {{8, 11}, {15, 19}}));
  CHECK(flight.acked.bytes == 200);
  REQUIRE(flight.acknowledge(20));
  CHECK(flight.acked.packets == 4);
  CHECK(flight.sent.span() == 0);
  CHECK(flight.sent.bytes_in_flight() == 0);
}

TEST_CASE("a packet is lost three numbers back, or after the round trip and a quarter") {
  Flight flight;
  flight.acknowledge(14, {{17, 18}});
  CHECK(flight.lost_by(8us) == Packets{14});
  CHECK(flight.sent.loss_time() == Time(10us));
  CHECK(flight.lost_by(10us) == Packets{15, 16});
  CHECK(flight.sent.bytes_in_flight() == 200);
  CHECK(flight.lost_by(1s).empty());
  CHECK_FALSE(flight.sent.has_gaps());
}

TEST_CASE("a packet wrongly called lost makes the sender more patient") {
  Flight flight;
  flight.acknowledge(0, {{1, 4}});
  REQUIRE(flight.lost_by(8us) == Packets{0});
  flight.acknowledge(4);
  CHECK(flight.acked.spurious == 1);
  CHECK(flight.acked.packets == 0);
  flight.acknowledge(4, {{9, 10}});
  CHECK(flight.lost_by(8us).empty());
  CHECK(flight.sent.loss_time() == Time(12us));
}

TEST_CASE("only a packet in flight keeps its bytes") {
  Flight flight;
  flight.acknowledge(2, {{3, 10}});
  CHECK(flight.sent.oldest_buffered() == &flight.bytes[2]);
  flight.lost_by(8us);
  CHECK(flight.sent.oldest_buffered() == &flight.bytes[10]);
  flight.acknowledge(20);
  CHECK(flight.sent.oldest_buffered() == nullptr);
}

TEST_CASE("a malformed range acknowledges nothing") {
  // They are empty, reversed, overlapping, past the newest packet, and half-way round the numbers.
  const Ranges malformed{{8, 8}, {9, 8}, {5, 9}, {18, 21}, {8, 0x80000008}, {0x80000008, 9}};
  for (const wire::NumberRange range : malformed) {
    CAPTURE(range.first, range.end);
    Flight flight;
    CHECK_FALSE(flight.acknowledge(2, {{4, 6}, range}));
    CHECK(flight.sent.packets_in_flight() == 16);
  }
  CHECK_FALSE(Flight().acknowledge(21));
}

TEST_CASE("lost packets can be forgotten early, so that the peer stops listing their gaps") {
  Flight flight;
  REQUIRE(flight.acknowledge(0, {{2, 10}}));
  CHECK(flight.lost_by(1us) == Packets{0, 1});
  CHECK(flight.sent.oldest() == wire::kFirstNumber);
  flight.sent.forget_lost();
  CHECK(flight.sent.oldest() == wire::kFirstNumber + 10);
  CHECK(flight.sent.packets_in_flight() == 10);
}

}  // namespace
}  // namespace rpc::detail
