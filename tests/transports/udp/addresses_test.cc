// A host with several addresses and interfaces. The cases need in_namespace.sh, and each makes a
// network of its own.
#include <sched.h>

#include <future>

#include "tests/transports/udp/support.h"

namespace rpc::test::addresses {
namespace {

template <typename Body>
void in_new_network(Body body) {
  std::async(std::launch::async, [&] {
    REQUIRE(unshare(CLONE_NEWNET) == 0);
    shell("ip link set lo up");
    body();
  }).get();
}

void add_interface(const std::string& name, const std::string& address) {
  shell(detail::concat("ip link add ", name, " up type veth peer name to-", name,
                       "; ip link set to-", name, " up; ip address add ", address, " dev ", name,
                       " nodad 2>/dev/null"));
}

std::string advertised_host(std::string_view address = ":0") {
  const std::string advertised = udp(address).address();
  return advertised.substr(0, advertised.rfind(':'));
}

TEST_CASE("a server on every address answers from the one that was asked", "[.][namespace]") {
  in_new_network([] {
    add_interface("one", "10.1.0.1/24");
    add_interface("two", "10.2.0.1/24");
    shell(
        "for ip in 10.1.0.2/24 fd00::1/64 fd00::2/64 fe80::1/64 fe80::2/64; do "
        "ip address add $ip dev one nodad 2>/dev/null; done");
    for (const auto& [listens, from, asked] :
         std::vector<std::array<std::string, 3>>{{"0.0.0.0", "127.0.0.1", "127.0.0.2"},
                                                 {"0.0.0.0", "10.1.0.1", "10.2.0.1"},
                                                 {"", "10.1.0.1", "10.1.0.2"},
                                                 {"", "[fd00::1]", "[fd00::2]"},
                                                 {"", "[fe80::1%one]", "[fe80::2%one]"}}) {
      INFO(asked);
      BareTransport server = udp(listens + ":0");
      BareTransport client = udp(from + ":0");
      const Route there = client.route_to(asked + port_of(server.address()));
      // The kernel adds the route of an IPv6 address in the background.
      REQUIRE(eventually([&] { return client->is_on_this_host(there, client.now()); }));
      client.send(there, as_bytes("ping"));
      const Route back = server.await(1)[0].from;
      const Buffer data = pattern(100);
      server.send(back, data);
      const std::vector<TxPacket> run(3, {back, data, data, {}});
      CHECK(server->send(run, server.now()) == run.size());
      for (const Arrival& arrival : client.await(4)) CHECK(arrival.from == there);
    }
  });
}

TEST_CASE("a route names no source where the kernel would choose the same") {
  BareTransport server = udp("0.0.0.0:0");
  const BareTransport client = udp();
  client.send(client.route_to("127.0.0.1" + port_of(server.address())), as_bytes("ping"));
  CHECK(server.await(1)[0].from == server.route_to(client.address()));
}

TEST_CASE("calls to a second address pass a stateful firewall", "[.][namespace]") {
  in_new_network([] {
    for (const Options& options : {Options{.address = ":0"}, Options{}}) {
      Endpoint server = must(Endpoint::create(options));
      const std::string port = port_of(server.address());
      shell(
          "nft 'flush ruleset; add table ip wall; "
          "add chain ip wall in { type filter hook input priority 0; }; "
          "add rule ip wall in udp sport " +
          port.substr(1) + " ct state new drop'");
      Endpoint client = must(Endpoint::create({}));
      REQUIRE_OK(echo(client, server, "127.0.0.2" + port, 100'000));
    }
  });
}

TEST_CASE("a server on every address gives the one that reaches furthest", "[.][namespace]") {
  in_new_network([] {
    CHECK(advertised_host() == "127.0.0.1");
    add_interface("docker0", "172.17.0.1/16");
    CHECK(advertised_host() == "172.17.0.1");
    add_interface("usb0", "169.254.3.1/16");
    shell("ip address add 10.7.0.1/32 dev lo");
    add_interface("six", "fd00::1/64");
    CHECK(advertised_host() == "[fd00::1]");
    CHECK(advertised_host("0.0.0.0:0") == "10.7.0.1");
    add_interface("storage", "10.1.0.1/24");
    add_interface("br-lan", "10.2.0.1/24");
    CHECK(advertised_host() == "10.1.0.1");
    shell("ip route add default via 10.2.0.9");
    CHECK(advertised_host() == "10.2.0.1");
    shell(
        "ip address add 10.2.0.2/24 dev br-lan; ip route change default via 10.2.0.9 src 10.2.0.2");
    CHECK(advertised_host() == "10.2.0.2");
  });
}

}  // namespace
}  // namespace rpc::test::addresses
