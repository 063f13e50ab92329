// What is particular to udp. The hidden cases need the network that in_namespace.sh makes.
#include <netinet/ip.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "librpc/diagnostics.h"
#include "tests/transports/udp/support.h"

namespace rpc::test {
namespace {

using namespace std::chrono_literals;

std::string refusal(std::string_view address, const SettingTexts& settings = {}) {
  return std::string(open_transport("udp", address, settings).status().message());
}

/// Offers `count` copies of `data` in one call, and returns how many were taken.
std::size_t send_run(const BareTransport& from, const Route& route, Bytes data, std::size_t count) {
  const std::vector<TxPacket> run(count, {.route = route, .head = data, .body = {}, .hold = {}});
  return from->send(run, from.now());
}

TEST_CASE("a host name is resolved") {
  BareTransport server = udp("localhost:0");
  const BareTransport client = udp();
  client.send(client.route_to("LocalHost" + port_of(server.address())), as_bytes("hello"));
  CHECK(server->describe(server.await(1)[0].from) == client.address());
}

TEST_CASE("a start-up failure names the cause and the fix") {
  const BareTransport taken = udp();
  CHECK_THAT(refusal(taken.address()), has_text(taken.address()) && has_text("another port"));
  CHECK_THAT(refusal("127.0.0.1:0", {{"device", "absent0"}}),
             has_text("absent0") && has_text("127.0.0.1 on lo"));
  CHECK_THAT(refusal("127.0.0.1:0", {{"mtu", "260"}}), has_text("at least 284"));
}

TEST_CASE("a run of datagrams takes one message with GSO and GRO") {
  const bool offloads = GENERATE(true, false);
  BareTransport server = udp();
  const BareTransport client = udp("127.0.0.1:0", {{"udp_gso", offloads ? "on" : "off"}});
  REQUIRE(send_run(client, client.route_to(server.address()), pattern(1000), 40) == 40);
  REQUIRE(is_readable(server->wait_fd(), kPatience));
  // The first receive after a lull reads one message.
  CHECK(server.receive() == (offloads ? 40 : 1));
}

TEST_CASE("a kernel that refuses GSO loses nothing") {
  BareTransport server = udp();
  const BareTransport client = udp();
  // Without checksums it answers GSO with EINVAL.
  const int on = 1;
  REQUIRE(setsockopt(client->wait_fd(), SOL_SOCKET, SO_NO_CHECK, &on, sizeof(on)) == 0);
  CHECK(client.fact("gso") == Value(true));
  REQUIRE(send_run(client, client.route_to(server.address()), pattern(500), 100) == 100);
  CHECK(server.await(100).size() == 100);
  CHECK(client.fact("gso") == Value(false));
  CHECK(client->counters().send_drops == 0);
}

TEST_CASE("a full receive buffer is counted as overruns") {
  constexpr std::size_t kSent = 200;
  BareTransport server = udp("127.0.0.1:0", {{"udp_buffer_bytes", "16384"}});
  const BareTransport client = udp("127.0.0.1:0", {{"udp_gso", "off"}});
  REQUIRE(send_run(client, client.route_to(server.address()), pattern(1000), kSent) == kSent);
  CHECK(
      eventually([&] { return server.receive() + server->counters().receive_overruns == kSent; }));
  CHECK(server->counters().receive_overruns > kSent / 2);
}

TEST_CASE("a datagram over the MTU is counted and dropped") {
  BareTransport server = udp("127.0.0.1:0", {{"udp_gro", GENERATE("on", "off")}});
  const BareTransport client = udp("127.0.0.1:0", {{"mtu", "9000"}});
  CHECK(server.max_bytes() == 1472);
  const Route route = client.route_to(server.address());
  client.send(route, pattern(1473));
  client.send(route, pattern(1472));
  CHECK(server.await(1)[0].data.size() == 1472);
  CHECK(server->counters().receive_errors == 1);
}

TEST_CASE("a timestamp tells how long a datagram waited") {
  BareTransport server = udp();
  const BareTransport client = udp();
  const Route route = client.route_to(server.address());
  // The kernel turns timestamps on a moment after the first socket asks for them.
  CHECK(eventually([&] {
    const Time sent_at = machine_now();
    client.send(route, as_bytes("early"));
    std::this_thread::sleep_for(5ms);
    const Duration waited = server.await(1)[0].waited;
    return waited >= 5ms && waited <= machine_now() - sent_at;
  }));
}

TEST_CASE("an endpoint that spins does without timestamps") {
  const std::string wait = GENERATE("spin", "epoll");
  Settings settings = must(Settings::load(setting_specs(), {{"wait", wait}}, false));
  const BareTransport transport(find_driver("udp")->open("127.0.0.1:0", settings));
  CHECK(transport->info().has_rx_timestamps == (wait != "spin"));
}

TEST_CASE("the busy-poll setting reaches the socket, or says what it needs") {
  const auto opened = open_transport("udp", "127.0.0.1:0", {{"udp_busy_poll_us", "50"}});
  if (!opened.ok()) {
    CHECK_THAT(std::string(opened.status().message()), has_text("CAP_NET_ADMIN"));
    return;
  }
  int busy_poll_us = 0;
  socklen_t length = sizeof(busy_poll_us);
  getsockopt((*opened)->wait_fd(), SOL_SOCKET, SO_BUSY_POLL, &busy_poll_us, &length);
  CHECK(busy_poll_us == 50);
}

TEST_CASE("the survey lists the interfaces") {
  const TransportSurvey survey = find_driver("udp")->survey();
  REQUIRE_OK(survey.status);
  CHECK(std::ranges::count(survey.devices, "lo", &DeviceSurvey::name) == 1);
}

TEST_CASE("ECT goes out and CE comes in", "[.][namespace]") {
  const std::string host = "127.0.0.1";
  const bool dual_stack = GENERATE(true, false);
  const bool sends_ect = GENERATE(true, false);
  const std::string local = dual_stack ? "" : host;
  CAPTURE(dual_stack, sends_ect);
  BareTransport marked = udp(local + ":4001");
  BareTransport unmarked = udp(local + ":0");
  const BareTransport client = udp(local + ":0", {{"udp_ecn", sends_ect ? "on" : "off"}});
  CHECK(client->info().has_ecn == sends_ect);
  const auto marks = [&](BareTransport& server) {
    const Route route = client.route_to(host + port_of(server.address()));
    client.send(route, pattern(50));
    send_run(client, route, pattern(500), 9);
    return std::ranges::count(server.await(10), true, &Arrival::congestion_marked);
  };
  CHECK(marks(marked) == (sends_ect ? 10 : 0));
  CHECK(marks(unmarked) == 0);
}

TEST_CASE("an endpoint reads marks once a peer's controller uses them", "[.][namespace]") {
  const auto open = [](const SettingTexts& settings) {
    return Endpoint::create({.transport = "udp", .settings = settings, .read_environment = false})
        .value();
  };
  const bool is_always_on = GENERATE(false, true);
  SettingTexts settings{{"address", GENERATE("127.0.0.1:4001", ":4001")}};
  if (is_always_on) settings["udp_ecn"] = "on";
  Endpoint server = open(settings);
  const auto is_marked_with = [&](const std::string& cc) {
    Endpoint client = open({{"cc", cc}});
    // The packets that are received together with the first one have been read without their marks.
    REQUIRE_OK(echo(client, server, "127.0.0.1:4001"));
    const std::uint64_t before = server.counters().marked_packets;
    REQUIRE_OK(echo(client, server, "127.0.0.1:4001"));
    return server.counters().marked_packets > before;
  };
  for (const std::string cc : {"swift", "timely", "none"})
    CHECK(is_marked_with(cc) == is_always_on);
  CHECK(is_marked_with("dcqcn"));
}

// Not every kernel lets nftables rewrite an IPv6 traffic class, so here the sender sets the mark.
TEST_CASE("CE comes in over IPv6", "[.][namespace]") {
  BareTransport server = udp("[::1]:0");
  const BareTransport client = udp("[::1]:0");
  const int ecn = GENERATE(IPTOS_ECN_ECT0, IPTOS_ECN_CE);
  REQUIRE(setsockopt(client->wait_fd(), IPPROTO_IPV6, IPV6_TCLASS, &ecn, sizeof(ecn)) == 0);
  client.send(client.route_to(server.address()), pattern(50));
  CHECK(server.await(1)[0].congestion_marked == (ecn == IPTOS_ECN_CE));
}

TEST_CASE("packets carry the traffic class", "[.][namespace]") {
  const std::string address = GENERATE("127.0.0.1:4002", "[::1]:4002");
  BareTransport server = udp(address);
  for (const char* dscp : {"0", "46"}) {
    const BareTransport client = udp("", {{"udp_dscp", dscp}});
    client.send(client.route_to(address), as_bytes(dscp));
  }
  CHECK(as_text(server.await(1)[0].data) == "46");
}

TEST_CASE("an endpoint with no host serves both families", "[.][namespace]") {
  BareTransport server = udp("");
  CHECK(server.address() == "10.9.0.1" + port_of(server.address()));
  for (const std::string host : {"127.0.0.1", "[::1]", "10.9.0.1"}) {
    BareTransport client = udp(host + ":0");
    client.send(client.route_to(host + port_of(server.address())), as_bytes("ping"));
    const Route back = server.await(1)[0].from;
    CHECK(server->describe(back) == client.address());
    server.send(back, as_bytes("pong"));
    CHECK(as_text(client.await(1)[0].data) == "pong");
  }
  CHECK_THAT(std::string(udp()->resolve("[::1]:5", {}).status().message()), has_text("only IPv4"));
}

TEST_CASE("the MTU follows the link", "[.][namespace]") {
  CHECK(udp("10.9.0.1:0").max_bytes() == 1400 - 28);
  CHECK(udp("").max_bytes() == 1400 - 48);
  CHECK(udp("", {{"device", "lo"}}).max_bytes() == 1500 - 48);
  CHECK_THAT(refusal("10.9.0.1:0", {{"mtu", "1500"}}), has_text("ip link set narrow mtu 1500"));
  CHECK_THAT(refusal("10.9.0.7:0"), has_text("10.9.0.7") && has_text("10.9.0.1 on narrow"));
}

TEST_CASE("what the kernel refuses holds up nothing else", "[.][namespace]") {
  BareTransport server = udp();
  const BareTransport client = udp("", {{"mtu", "1500"}});
  const Buffer data = pattern(client.max_bytes());
  std::vector<TxPacket> packets;
  // A peer that is there, one with no route, and one behind too narrow a link.
  for (const std::string address : {server.address().c_str(), "10.8.0.1:5", "10.9.0.2:5"}) {
    packets.insert(packets.end(), 3, {client.route_to(address), data, {}, {}});
  }
  packets.push_back(packets[0]);
  CHECK(client->send(packets, client.now()) == packets.size());
  CHECK(server.await(4).size() == 4);
  CHECK(client->counters().send_drops == 6);
  CHECK(client.fact("gso") == Value(true));
}

TEST_CASE("a full send buffer pushes back", "[.][namespace]") {
  const BareTransport client =
      udp("10.9.0.1:0", {{"udp_buffer_bytes", "16384"}, {"udp_gso", "off"}});
  const Route route = client.route_to("10.9.0.2:5");
  const Buffer data = pattern(1000);
  CHECK(send_run(client, route, data, 1000) < 1000);
  CHECK(eventually([&] { return client.send(route, data); }));
  CHECK(client->counters().send_drops == 0);
}

}  // namespace
}  // namespace rpc::test
