// Which peers udp takes to be on this host. The hidden cases need the network that in_namespace.sh
// makes.
#include "tests/transports/udp/support.h"

namespace rpc::test::local_peers {
namespace {

bool is_local(const BareTransport& from, const std::string& host) {
  return from->is_on_this_host(from.route_to(host + ":5"), from.now());
}

TEST_CASE("loopback is on this host, and so is the address of an endpoint with no host") {
  const BareTransport client = udp("");
  for (const std::string host : {"127.0.0.1", "127.200.3.4", "[::ffff:127.0.0.1]"}) {
    CAPTURE(host);
    CHECK(is_local(client, host));
  }
  CHECK(client->is_on_this_host(client.route_to(udp("").address()), client.now()));
}

TEST_CASE("a port of this host is seen to close", "[.][namespace]") {
  const auto [listens, host] = GENERATE(table<std::string, std::string>(
      {{"", "127.0.0.2"}, {"", "[::1]"}, {"10.9.0.1", "10.9.0.1"}, {"[::1]", "[::1]"}}));
  const BareTransport client = udp("");
  std::optional<BareTransport> server = udp(listens + ":0");
  const Route route = client.route_to(host + port_of(server->address()));
  CHECK(client->presence_of(route, Time()) == Presence::kPresent);
  server.reset();
  const Time later(std::chrono::milliseconds(1));
  CHECK(client->presence_of(route, later) == Presence::kAbsent);
  CHECK(client->presence_of(client.route_to("10.9.0.2:5"), later) == Presence::kUnknown);
}

TEST_CASE("only the host's own addresses are on it, whatever may be bound", "[.][namespace]") {
  shell("echo 1 | tee /proc/sys/net/ipv[46]/ip_nonlocal_bind >/dev/null");
  const BareTransport client = udp("");
  for (const std::string host : {"[::1]", "10.9.0.1", "[::ffff:10.9.0.1]"}) {
    CAPTURE(host);
    CHECK(is_local(client, host));
  }
  // A neighbour, one with no route, and groups that this host is in.
  for (const std::string host :
       {"10.9.0.2", "10.8.0.1", "[fd00::2]", "10.9.0.255", "224.0.0.1", "[ff02::1%narrow]"}) {
    CAPTURE(host);
    CHECK(!is_local(client, host));
  }
  CHECK(!is_local(udp("10.9.0.2:0"), "10.9.0.2"));
  CHECK_THAT(open_transport("shm", "10.9.0.2:0").status().ToString(), has_text("not this host"));
  CHECK(open_transport("shm", "10.9.0.1:0").ok());
  shell("echo 0 | tee /proc/sys/net/ipv[46]/ip_nonlocal_bind >/dev/null");
}

TEST_CASE("an address is on this host from when it is added until it is removed",
          "[.][namespace]") {
  const auto [address, host] =
      GENERATE(table<std::string, std::string>({{"10.9.0.9/32", "10.9.0.9"},
                                                {"fd00::9/64", "[fd00::9]"},
                                                {"fe80::9/64", "[fe80::9%narrow]"}}));
  CAPTURE(address);
  const BareTransport client = udp("");
  CHECK(!is_local(client, host));
  shell("ip address add " + address + " dev narrow nodad 2>/dev/null");
  // The kernel adds the route of an IPv6 address in the background.
  CHECK(eventually([&, &host = host] { return is_local(client, host); }));
  CHECK(!is_local(client, "[fe80::9%other]"));
  shell("ip address del " + address + " dev narrow");
  CHECK(!is_local(client, host));
}

TEST_CASE("an own address is not on this host if the way to it is a wire", "[.][namespace]") {
  shell("ip address add fd00::1/64 dev narrow nodad");
  const BareTransport on_narrow = udp("", {{"device", "narrow"}});
  CHECK(is_local(on_narrow, "10.9.0.1"));
  CHECK(eventually([&] { return is_local(on_narrow, "[fd00::1]"); }));
  CHECK(!is_local(on_narrow, "127.0.0.1"));
  CHECK(is_local(udp("", {{"device", "lo"}}), "127.0.0.1"));
  CHECK(!is_local(udp("", {{"device", "other"}}), "10.9.0.1"));
  CHECK(!is_local(udp("[fd00::1]:0", {{"device", "other"}}), "[fd00::1]"));
  shell("ip address del fd00::1/64 dev narrow");
}

}  // namespace
}  // namespace rpc::test::local_peers
