// The simulated network itself, through bare transports: every other figure and test rests on it.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "librpc/sim.h"
#include "librpc/transport.h"
#include "tests/support/catch.h"

namespace rpc::test::model {
namespace {

using namespace std::chrono_literals;

/// With 66 bytes of overhead it takes 1 us at 10 Gbit/s.
constexpr std::size_t kMicrosecondBytes = 1184;

struct Arrived {
  std::uint32_t number;
  Time at;
  bool marked;
};

/// A host with no endpoint, whose processor costs next to nothing.
class Card {
 public:
  explicit Card(sim::Network& network, sim::HostOptions options = {})
      : network_(network),
        host(network.add_host(without_costs(options))),
        transport(must(host.open_transport())) {}

  /// Offers packets numbered from 0, and returns how many were taken.
  std::size_t send(const Card& to, std::uint32_t count) {
    const Route route = *must(transport->resolve(to.host.address(), network_.now()));
    std::vector<std::byte> bytes(kMicrosecondBytes);
    std::size_t taken = 0;
    for (std::uint32_t number = 0; number < count; ++number) {
      std::memcpy(bytes.data(), &number, sizeof(number));
      const TxPacket packet{.route = route, .head = bytes, .body = {}, .hold = {}};
      taken += transport->send({&packet, 1}, network_.now());
    }
    return taken;
  }

  std::vector<Arrived> receive() {
    std::vector<Arrived> arrived;
    for (bool drained = false; !drained;) {
      const Transport::Burst burst = transport->receive(network_.now());
      for (const RxPacket& packet : burst.packets) {
        arrived.push_back(
            {0, network_.now() - Duration(packet.waited_ns), packet.congestion_marked});
        std::memcpy(&arrived.back().number, packet.data.data(), sizeof(std::uint32_t));
      }
      drained = burst.drained;
    }
    return arrived;
  }

 private:
  static sim::HostOptions without_costs(sim::HostOptions options) {
    options.poll_cost = 1ns;
    options.packet_cost = 0ns;
    return options;
  }

  sim::Network& network_;

 public:
  sim::Host& host;
  std::unique_ptr<Transport> transport;
};

constexpr sim::HostOptions kRoomy{.rx_ring_packets = 100'000, .tx_queue_packets = 100'000};

std::vector<std::uint32_t> numbers_through(const sim::Faults& faults, std::uint64_t seed = 1) {
  sim::Network network({.seed = seed, .link_gbps = 10, .faults = faults});
  Card sender(network, kRoomy);
  Card receiver(network, kRoomy);
  sender.send(receiver, 20'000);
  network.run_for(1s);
  std::vector<std::uint32_t> numbers;
  for (const Arrived& packet : receiver.receive()) numbers.push_back(packet.number);
  return numbers;
}

TEST_CASE("a packet takes two serializations and half the round trip, and keeps the link's rate") {
  sim::Network network({.link_gbps = 10, .base_rtt = 6us});
  Card sender(network);
  Card receiver(network);
  const Time start = network.now();
  sender.send(receiver, 100);
  network.run_for(1ms);
  const std::vector<Arrived> arrived = receiver.receive();
  REQUIRE(arrived.size() == 100);
  CHECK(arrived.front().at - start == 5us);
  CHECK(arrived.back().at - start == 104us);
  CHECK(receiver.host.downlink_stats().utilization == 0.1);
  CHECK(receiver.host.downlink_stats().bytes == 125'000);
}

TEST_CASE("the ports of a switch share its buffer, and it drops what does not fit") {
  sim::Network network({.link_gbps = 10, .switch_buffer_bytes = 20 * 1250});
  Card receivers[] = {Card(network), Card(network)};
  std::vector<std::unique_ptr<Card>> senders;
  for (int index = 0; index < 4; ++index) {
    senders.push_back(std::make_unique<Card>(network));
    senders.back()->send(receivers[index % 2], 100);
  }
  network.run_for(1ms);
  const std::size_t arrived = receivers[0].receive().size() + receivers[1].receive().size();
  // Each port sends for the 100 us that the burst lasts, and then what the buffer held.
  CHECK((arrived >= 218 && arrived <= 222));
  CHECK(network.stats().switch_drops == 400 - arrived);
}

TEST_CASE("a switch marks packets above its threshold, if the hosts use ECN") {
  const bool has_ecn = GENERATE(true, false);
  sim::Network network({.link_gbps = 10, .ecn = {.min_bytes = 12'500, .max_bytes = 12'500}});
  Card sender(network, {.link_gbps = 1000, .has_ecn = has_ecn});
  Card receiver(network);
  sender.send(receiver, 50);
  network.run_for(1ms);
  // The last 12 leave ten packets or fewer waiting behind the next.
  CHECK(std::ranges::count(receiver.receive(), true, &Arrived::marked) == (has_ecn ? 38 : 0));
  CHECK(receiver.host.downlink_stats().queueing_delay.quantile(1) > 47us);
}

TEST_CASE("only traffic between the sides of a dumbbell crosses its bottleneck") {
  sim::Network network(
      {.link_gbps = 10, .topology = sim::Topology::kDumbbell, .bottleneck_gbps = 1});
  Card left(network);
  Card right(network);
  Card also_left(network);
  left.send(right, 11);
  left.send(also_left, 11);
  network.run_for(1ms);
  const std::vector<Arrived> across = right.receive();
  const std::vector<Arrived> beside = also_left.receive();
  CHECK(across.back().at - across.front().at == 100us);
  CHECK(beside.back().at - beside.front().at == 10us);
  CHECK(network.bottleneck_stats(sim::Side::kLeft).packets == 11);
  CHECK(network.bottleneck_stats(sim::Side::kRight).packets == 0);
}

TEST_CASE("a NIC's queues are finite") {
  sim::Network network;
  Card sender(network, {.tx_queue_packets = 20});
  Card receiver(network, {.rx_ring_packets = 8});
  CHECK(sender.send(receiver, 30) == 20);
  network.run_for(1ms);
  CHECK(receiver.receive().size() == 8);
  CHECK(receiver.transport->counters().receive_overruns == 12);
}

TEST_CASE("random faults come at their stated rates, and replay from the seed") {
  const auto is_near = [](std::size_t count, std::size_t expected, std::size_t margin) {
    return count + margin >= expected && count <= expected + margin;
  };
  CHECK(is_near(numbers_through({.loss = 0.1}).size(), 18'000, 200));
  CHECK(is_near(numbers_through({.duplication = 0.1}).size(), 22'000, 200));
  CHECK(is_near(numbers_through({.partial_send = 0.1}).size(), 18'000, 200));

  const std::vector<std::uint32_t> bursty =
      numbers_through({.burst_loss = 0.01, .burst_packets = 10});
  std::size_t gaps = 0;
  for (std::size_t index = 1; index < bursty.size(); ++index) {
    gaps += bursty[index] != bursty[index - 1] + 1 ? 1 : 0;
  }
  CHECK(is_near((20'000 - bursty.size()) / gaps, 10, 2));

  const std::vector<std::uint32_t> shuffled = numbers_through({.reordering = 0.1});
  CHECK(shuffled.size() == 20'000);
  CHECK_FALSE(std::ranges::is_sorted(shuffled));
  CHECK((shuffled == numbers_through({.reordering = 0.1})));
  CHECK((shuffled != numbers_through({.reordering = 0.1}, 2)));
}

TEST_CASE("a partition cuts one direction until it is healed") {
  sim::Network network;
  Card first(network);
  Card second(network);
  network.partition(first.host, second.host);
  first.send(second, 1);
  second.send(first, 1);
  network.run_for(1ms);
  CHECK(second.receive().empty());
  CHECK(first.receive().size() == 1);
  network.heal(first.host, second.host);
  first.send(second, 1);
  network.run_for(1ms);
  CHECK(second.receive().size() == 1);
}

TEST_CASE("a stall holds back a host's thread, and scheduled actions keep their order") {
  sim::Network network({.link_gbps = 10});
  Card sender(network);
  Card receiver(network);
  const Time start = network.now();
  sender.host.stall(1ms);
  sender.send(receiver, 1);
  std::vector<int> order;
  network.schedule(2ms, [&] { order.push_back(2); });
  network.schedule(2ms, [&] { order.push_back(3); });
  network.schedule(1ms, [&] { order.push_back(1); });
  CHECK(network.run_until([&] { return order.size() == 3; }));
  CHECK(order == std::vector{1, 2, 3});
  CHECK(network.now() - start == 2ms);
  CHECK(receiver.receive().at(0).at - start == 1005us);
}

TEST_CASE("every simulated peer is on this host") {
  sim::Network network;
  const Card first(network);
  const Card second(network);
  const Route route = *must(first.transport->resolve(second.host.address(), network.now()));
  CHECK(first.transport->is_on_this_host(route, network.now()));
}

TEST_CASE("the simulator names an option that is out of range") {
  CHECK_THROWS_WITH(sim::Network({.link_gbps = 0}), has_text("link_gbps"));
  CHECK_THROWS_WITH(sim::Network({.faults = {.loss = 1.5}}), has_text("loss"));
  sim::Network network;
  CHECK_THROWS_WITH(network.add_host({.mtu = 9000}), has_text("mtu"));
  sim::Network other;
  CHECK_THROWS_WITH(network.partition(network.add_host(), other.add_host()),
                    has_text("of this network"));
}

}  // namespace
}  // namespace rpc::test::model
