// What transport.h promises, checked with no endpoint.
#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "lib/net/host_port.h"
#include "tests/transports/conformance/fabric.h"

namespace rpc::conformance {
namespace {

using namespace std::chrono_literals;
using test::Arrival;
using test::BareTransport;
using test::Buffer;
using test::kPatience;
using test::pattern;

/// The two directions between a client and the server.
struct Path {
  Route to_server;
  Route to_client;
};

class Datagrams {
 protected:
  Datagrams() {
    open(kServer);
    open(kClient);
    path = link(kClient);
  }

  void open(Node node) { nodes.at(node).emplace(fabric->open_transport(node)); }
  BareTransport& server() { return *nodes[kServer]; }
  BareTransport& client() { return *nodes[kClient]; }

  bool receive_until(absl::FunctionRef<bool()> done, Duration limit = kPatience) {
    const auto step = [&] {
      for (std::optional<BareTransport>& node : nodes) {
        if (node) node->receive();
      }
      return done();
    };
    return fabric->run_until(step, limit);
  }

  /// Receives and discards until nothing more comes.
  void settle() {
    for (bool quiet = false; !quiet;) {
      receive_until([] { return false; }, 10ms);
      quiet = true;
      for (std::optional<BareTransport>& node : nodes) {
        if (node && !std::exchange(node->arrivals, {}).empty()) quiet = false;
      }
    }
  }

  absl::StatusOr<Route> resolve(BareTransport& from, std::string_view address) {
    absl::StatusOr<std::optional<Route>> route = std::nullopt;
    REQUIRE(receive_until([&] {
      route = from->resolve(address, from.now());
      return !route.ok() || route->has_value();
    }));
    if (!route.ok()) return route.status();
    return **route;
  }

  /// Exchanges greetings. They are repeated, since a link may lose packets while it comes up.
  Path link(Node node) {
    BareTransport& peer = *nodes.at(node);
    Path found;
    const auto greet = [&](BareTransport& from, const Route& route, BareTransport& to) {
      from.send(route, as_bytes("hello"));
      return receive_until([&] { return !to.arrivals.empty(); }, 100ms);
    };
    REQUIRE(test::eventually([&] {
      found.to_server = test::must(resolve(peer, server().address()));
      return greet(peer, found.to_server, server());
    }));
    found.to_client = server().arrivals.back().from;
    REQUIRE(test::eventually([&] { return greet(server(), found.to_client, peer); }));
    settle();
    return found;
  }

  /// Sends `datagrams`, each split after `head_bytes`, and requires just those to arrive.
  void require_delivery(BareTransport& from, const Route& route, BareTransport& to,
                        const std::vector<Buffer>& datagrams, std::size_t head_bytes) {
    const std::vector<TxPacket> packets = split(route, datagrams, head_bytes);
    std::span<const TxPacket> unsent = packets;
    REQUIRE(receive_until([&] {
      if (!unsent.empty()) unsent = unsent.subspan(from->send(unsent, from.now()));
      return to.arrivals.size() >= datagrams.size();
    }));
    require_arrivals(to, datagrams);
  }

  static std::vector<TxPacket> split(const Route& route, const std::vector<Buffer>& datagrams,
                                     std::size_t head_bytes) {
    std::vector<TxPacket> packets;
    for (const Bytes datagram : datagrams) {
      const std::size_t cut = std::min(head_bytes, datagram.size());
      packets.push_back(
          {.route = route, .head = datagram.first(cut), .body = datagram.subspan(cut), .hold = {}});
    }
    return packets;
  }

  /// A network may reorder, so the order is not checked.
  static void require_arrivals(BareTransport& to, const std::vector<Buffer>& datagrams) {
    const std::vector<Arrival> arrivals = std::exchange(to.arrivals, {});
    REQUIRE(arrivals.size() == datagrams.size());
    std::vector<std::string_view> sent;
    std::vector<std::string_view> received;
    for (std::size_t index = 0; index < arrivals.size(); ++index) {
      sent.push_back(as_text(datagrams[index]));
      received.push_back(as_text(arrivals[index].data));
    }
    std::ranges::sort(sent);
    std::ranges::sort(received);
    const bool same = sent == received;
    REQUIRE(same);
  }

  /// Offers `count` copies of `datagram` while the server does not receive. Returns how many were
  /// taken before the client's transport pushed back for good.
  std::size_t send_to_deaf_server(const Buffer& datagram, std::size_t count) {
    std::size_t taken = 0;
    const auto send_one = [&] {
      client().receive();
      return client().send(path.to_server, datagram);
    };
    while (taken < count && fabric->run_until(send_one, 200ms)) ++taken;
    return taken;
  }

  std::size_t max_bytes() { return std::min(server().max_bytes(), client().max_bytes()); }

  std::unique_ptr<Fabric> fabric = make_fabric();
  std::array<std::optional<BareTransport>, kMaxNodes> nodes;
  Path path;
};

constexpr std::size_t kHeadBytes = 24;

TEST_CASE_METHOD(Datagrams, "a transport describes itself and its peers", "[datagram]") {
  const TransportInfo& info = server()->info();
  CHECK(!info.name.empty());
  REQUIRE_OK(net::parse_peer_address(info.address));
  CHECK(info.address != client().address());
  CHECK(info.max_datagram_bytes >= 256);
  CHECK(info.rx_capacity_packets > 0);
  CHECK(info.tx_batch_packets > 0);
  CHECK(info.link_gbps >= 0);
  CHECK(!client()->describe(path.to_server).empty());
  CHECK(!server()->describe(path.to_client).empty());
  CHECK(!server()->has_fault());
}

TEST_CASE_METHOD(Datagrams, "malformed addresses are errors that quote them", "[datagram]") {
  for (const char* address : {"no-port", "127.0.0.1:65536", "127.0.0.1:x", "[::1:5", "a b:5"}) {
    const absl::Status status = resolve(client(), address).status();
    CHECK_THAT(std::string(status.message()), test::has_text(address));
  }
}

TEST_CASE_METHOD(Datagrams, "an address in use is refused", "[datagram]") {
  CHECK(!fabric->open_transport(kServer).ok());
  require_delivery(client(), path.to_server, server(), {pattern(100, 1)}, kHeadBytes);
}

TEST_CASE_METHOD(Datagrams, "datagrams of every size arrive intact both ways", "[datagram]") {
  std::vector<std::size_t> sizes = {max_bytes() - 1, max_bytes()};
  for (std::size_t size = 1; size < max_bytes(); size += size < 256 ? 1 : size / 8) {
    sizes.push_back(size);
  }
  for (const std::size_t size : sizes) {
    CAPTURE(size);
    require_delivery(client(), path.to_server, server(), {pattern(size, size)}, size);
    require_delivery(server(), path.to_client, client(), {pattern(size, ~size)}, kHeadBytes);
  }
  CHECK(server()->counters().send_drops + client()->counters().send_drops == 0);
}

TEST_CASE_METHOD(Datagrams, "a burst keeps the boundaries of its datagrams", "[datagram]") {
  const std::size_t full = max_bytes();
  const std::size_t longest = std::min<std::size_t>(server()->info().rx_capacity_packets, 150);
  // Runs of one size are what segmentation offloads merge.
  const std::vector<std::vector<std::size_t>> cycles = {
      {full}, {40}, {full, full, full, 77}, {30, 200, 200, 199, 200, full, 1}};
  for (const std::vector<std::size_t>& cycle : cycles) {
    std::vector<Buffer> burst(longest);
    for (std::size_t index = 0; index < longest; ++index) {
      burst[index] = pattern(cycle[index % cycle.size()], index);
    }
    CAPTURE(cycle);
    require_delivery(client(), path.to_server, server(), burst, kHeadBytes);
    require_delivery(server(), path.to_client, client(), burst, kHeadBytes);
  }
}

TEST_CASE_METHOD(Datagrams, "a received burst stays valid while it is echoed", "[datagram]") {
  const std::vector<Buffer> burst = {pattern(200, 1), pattern(max_bytes(), 2), pattern(9, 3)};
  for (const Buffer& datagram : burst) {
    REQUIRE(fabric->run_until([&] { return client().send(path.to_server, datagram); }, kPatience));
  }
  const auto echo = [&] {
    for (const RxPacket& packet : server()->receive(server().now()).packets) {
      REQUIRE(server().send(server()->route_of(packet), packet.data));
    }
    return client().receive() >= burst.size();
  };
  REQUIRE(fabric->run_until(echo, kPatience));
  require_arrivals(client(), burst);
}

TEST_CASE_METHOD(Datagrams, "each client has one route, and gets only its own",
                 "[datagram][many]") {
  constexpr Node kOther = kClient + 1;
  open(kOther);
  const Path other = link(kOther);
  CHECK(other.to_client != path.to_client);
  CHECK(link(kClient).to_client == path.to_client);

  const std::vector<Buffer> first = {pattern(200, 1), pattern(200, 2)};
  const std::vector<Buffer> second = {pattern(200, 3), pattern(200, 4)};
  const std::vector<TxPacket> to_first = split(path.to_client, first, kHeadBytes);
  const std::vector<TxPacket> to_second = split(other.to_client, second, kHeadBytes);
  const std::vector<TxPacket> mixed = {to_first[0], to_second[0], to_second[1], to_first[1]};
  std::span<const TxPacket> unsent = mixed;
  REQUIRE(receive_until([&] {
    if (!unsent.empty()) unsent = unsent.subspan(server()->send(unsent, server().now()));
    return client().arrivals.size() + nodes[kOther]->arrivals.size() >= mixed.size();
  }));
  require_arrivals(client(), first);
  require_arrivals(*nodes[kOther], second);
}

TEST_CASE_METHOD(Datagrams, "the stated receive capacity loses nothing", "[datagram]") {
  const Buffer datagram = pattern(max_bytes(), 1);
  const std::size_t taken = send_to_deaf_server(datagram, server()->info().rx_capacity_packets);
  REQUIRE(taken > 0);
  receive_until([&] { return server().arrivals.size() >= taken; }, kPatience / 4);
  require_arrivals(server(), std::vector<Buffer>(taken, datagram));
  CHECK(server()->counters().receive_overruns == 0);
}

TEST_CASE_METHOD(Datagrams, "a flooded receiver corrupts nothing and recovers", "[datagram]") {
  const Buffer datagram = pattern(max_bytes(), 1);
  const std::size_t taken = send_to_deaf_server(datagram, server()->info().rx_capacity_packets * 3);
  REQUIRE(receive_until([&] { return !server().arrivals.empty(); }));
  receive_until([&] { return server().arrivals.size() >= taken; }, 100ms);
  CHECK(server().arrivals.size() <= taken);
  require_arrivals(server(), std::vector<Buffer>(server().arrivals.size(), datagram));
  settle();
  require_delivery(client(), path.to_server, server(), {pattern(100, 2)}, kHeadBytes);
}

TEST_CASE_METHOD(Datagrams, "a peer that has gone holds up no other", "[datagram][many]") {
  constexpr Node kGone = kClient + 1;
  open(kGone);
  const Route to_gone = link(kGone).to_client;
  nodes[kGone].reset();
  const Buffer datagram = pattern(max_bytes(), 1);
  for (int count = 0; count < 600; ++count) {
    REQUIRE(receive_until([&] { return server().send(to_gone, datagram); }));
  }
  settle();
  require_delivery(server(), path.to_client, client(), {pattern(100, 2)}, kHeadBytes);
  CHECK(!server()->has_fault());
}

TEST_CASE_METHOD(Datagrams, "a server is reached again after a restart", "[datagram]") {
  const std::string address = server().address();
  nodes[kServer].reset();
  client().send(path.to_server, pattern(100, 1));
  settle();
  open(kServer);
  REQUIRE(server().address() == address);
  path = link(kClient);
  require_delivery(client(), path.to_server, server(), {pattern(100, 2)}, kHeadBytes);
  require_delivery(server(), path.to_client, client(), {pattern(100, 3)}, kHeadBytes);
}

TEST_CASE_METHOD(Datagrams, "a sleeping receiver misses no datagram", "[datagram]") {
  for (std::uint64_t round = 0; round < 20; ++round) {
    const Buffer datagram = pattern(64, round);
    const bool sent_before_sleep = round % 2 == 0;
    const auto send = [&] { return client().send(path.to_server, datagram); };
    if (sent_before_sleep) REQUIRE(fabric->run_until(send, kPatience));
    const Duration limit = server()->prepare_to_wait(server().now());
    if (!sent_before_sleep) REQUIRE(fabric->run_until(send, kPatience));

    // A transport that allows only a nap, or has simulated time, need not wake anyone.
    if (limit >= kPatience && server()->virtual_clock() == nullptr) {
      REQUIRE(test::eventually([&] {
        client().receive();
        return test::is_readable(server()->wait_fd());
      }));
    }
    REQUIRE(receive_until([&] { return !server().arrivals.empty(); }));
    require_arrivals(server(), {datagram});
  }
  // A descriptor that stayed readable would keep an idle endpoint spinning.
  CHECK(receive_until([&] {
    server()->prepare_to_wait(server().now());
    return !test::is_readable(server()->wait_fd());
  }));
}

}  // namespace
}  // namespace rpc::conformance
