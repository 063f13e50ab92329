#include <cstdint>
#include <initializer_list>

#include "lib/protocol/received_packets.h"
#include "lib/protocol/sent_packets.h"
#include "lib/protocol/wire.h"
#include "tests/support/catch.h"

namespace rpc::detail {
namespace {

using std::chrono::microseconds;

void arrive(ReceivedPackets& received, std::initializer_list<std::int64_t> numbers) {
  for (const std::int64_t number : numbers) {
    REQUIRE(received.is_new(number));
    received.record(number, {.oldest_distance = static_cast<std::uint16_t>(number)}, {});
  }
}

/// Packets 1 to 10, each with one frame, all sent at time zero.
struct Flight {
  Flight() {
    for (std::uint32_t position = 0; position < 10; ++position) {
      outbox.push_name(wire::FrameType::kRequest, {.id = position + 1});
      outbox.advance();
      sent.add(
          {.sent_at = Time(), .frames_begin = position, .frames_end = position + 1, .bytes = 100});
    }
  }

  SentPackets::Acked acknowledge(NumberRange range, Time now) {
    SentPackets::Acked acked;
    sent.acknowledge(range, acked);
    sent.finish_ack(range.last, true, acked, now);
    return acked;
  }

  Outbox outbox;
  SentPackets sent;
};

TEST_CASE("packet numbers widen across the 32-bit wrap") {
  constexpr std::int64_t kWrap = std::int64_t{1} << 32;
  CHECK(wire::widen(2, kWrap - 3) == kWrap + 2);
  CHECK(wire::widen(0xfffffffe, kWrap + 1) == kWrap - 2);
  CHECK(wire::widen(0xffffffff, 0) == -1);
}

TEST_CASE("received packets form ranges, which join as gaps fill") {
  ReceivedPackets received;
  arrive(received, {1, 2});
  CHECK_FALSE(received.is_urgent());
  arrive(received, {5, 8, 4});
  CHECK(received.is_urgent());
  REQUIRE(received.older_ranges().size() == 2);
  CHECK(received.older_ranges()[1].first == 4);
  CHECK(received.older_ranges()[1].last == 5);
  for (const std::int64_t repeat : {0, 1, 4, 8}) CHECK_FALSE(received.is_new(repeat));
  arrive(received, {3, 7, 6});
  CHECK(received.older_ranges().empty());
}

TEST_CASE("a gap that had to be forgotten is never filled") {
  ReceivedPackets received;
  for (std::int64_t number = 2; number < 100; number += 2) arrive(received, {number});
  CHECK(received.older_ranges().size() == ReceivedPackets::kMaxOlderRanges);
  CHECK_FALSE(received.is_new(2));
  CHECK_FALSE(received.is_new(3));
  CHECK(received.is_new(97));
}

TEST_CASE("a packet is lost three numbers back, or after the round trip and a quarter") {
  Flight flight;
  const Time now(microseconds(8));
  flight.acknowledge({4, 4}, now);
  CHECK(flight.sent.find_lost(now, microseconds(8), flight.outbox).packets == 1);
  CHECK(flight.outbox.next().call().id == 1);
  CHECK(flight.outbox.next().is_resend);
  CHECK(flight.sent.loss_check_at() == Time(microseconds(10)));
  CHECK(flight.sent.find_lost(Time(microseconds(10)), microseconds(8), flight.outbox).packets == 2);
  CHECK(flight.sent.bytes_in_flight() == 600);
}

TEST_CASE("a packet wrongly called lost makes the sender more patient") {
  Flight flight;
  const Time now(microseconds(8));
  flight.acknowledge({2, 4}, now);
  REQUIRE(flight.sent.find_lost(now, microseconds(8), flight.outbox).packets == 1);
  CHECK(flight.acknowledge({1, 4}, now).spurious == 1);
  flight.acknowledge({10, 10}, now);
  CHECK(flight.sent.find_lost(now, microseconds(8), flight.outbox).packets == 0);
  CHECK(flight.sent.loss_check_at() == Time(microseconds(12)));
}

}  // namespace
}  // namespace rpc::detail
