// A transport that is two lists of datagrams and a clock.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>
#include <vector>

#include "librpc/transport.h"
#include "tests/support/datagrams.h"

namespace rpc::test::fuzz {

class MockTransport final : public Transport, public VirtualClock {
 public:
  /// Small, so that short inputs make large messages.
  static constexpr std::uint32_t kDatagramBytes = 256;
  static constexpr std::uint8_t kDatagramOffset = 42;

  struct Arrival {
    /// Exactly as long as the datagram, so that a sanitizer sees a read past its end.
    Buffer data;
    std::uint8_t sender = 0;
    bool is_marked = false;
  };

  const TransportInfo& info() const override { return info_; }

  std::size_t send(std::span<const TxPacket> packets, Time /*now*/) override {
    if (is_full) return 0;
    for (const TxPacket& packet : packets) {
      sent.push_back(joined(joined({}, packet.head), packet.body));
    }
    return packets.size();
  }

  Burst receive(Time /*now*/) override {
    clock += std::chrono::microseconds(1);
    lent_ = std::exchange(arrivals, {});
    burst_.clear();
    for (const Arrival& arrival : lent_) {
      burst_.push_back(
          {.data = arrival.data, .handle = arrival.sender, .congestion_marked = arrival.is_marked});
    }
    return {.packets = burst_};
  }

  Route route_of(const RxPacket& packet) override { return Route::from(packet.handle); }
  absl::StatusOr<std::optional<Route>> resolve(std::string_view, Time) override { return Route(); }
  std::string describe(const Route& /*route*/) const override { return "peer"; }
  bool is_on_this_host(const Route& /*route*/, Time /*now*/) override { return true; }
  Duration prepare_to_wait(Time /*now*/) override { return Duration::max(); }
  VirtualClock* virtual_clock() override { return this; }

  Time now() const override { return clock; }
  void wait_until(Time deadline) override { clock = std::max(clock, deadline); }
  void request_poll() override {}
  std::uint64_t seed() const override { return 1; }

  Time clock{std::chrono::seconds(1)};
  std::vector<Arrival> arrivals;
  std::vector<Buffer> sent;
  bool is_full = false;

 private:
  TransportInfo info_{.name = "mock",
                      .address = "mock:1",
                      .max_datagram_bytes = kDatagramBytes,
                      .rx_capacity_packets = 64,
                      .link_gbps = 10,
                      .has_ecn = true,
                      .datagram_offset = kDatagramOffset};
  std::vector<Arrival> lent_;
  std::vector<RxPacket> burst_;
};

}  // namespace rpc::test::fuzz
