// Names of hosts. The hidden cases need the hosts file and the DNS address of in_namespace.sh.
#include <atomic>
#include <future>

#include "lib/net/resolver.h"
#include "tests/support/forked.h"
#include "tests/transports/udp/support.h"

namespace rpc::test::names {
namespace {

using namespace std::chrono_literals;

/// Its nth look-up finds 127.0.0.n.
struct MovingName {
  /// Asks, with the clock standing at `now`, until the answer comes.
  std::string at(Time now) {
    std::vector<std::string> found;
    REQUIRE(eventually([&] { return !(found = must(resolver.look_up("name:1", now))).empty(); }));
    return found.front();
  }

  std::shared_ptr<std::atomic<int>> look_ups = std::make_shared<std::atomic<int>>(0);
  net::Resolver resolver{net::Family::kAny, [count = look_ups](const net::HostPort&, net::Family) {
                           const std::string host = detail::concat("127.0.0.", ++*count);
                           return std::vector{*net::SocketAddress::from_numeric(host, 0)};
                         }};
};

TEST_CASE_METHOD(MovingName, "an answer serves for a second") {
  CHECK(at(Time()) == "127.0.0.1:1");
  CHECK(at(Time(999ms)) == "127.0.0.1:1");
  CHECK(at(Time(1s)) == "127.0.0.2:1");
}

TEST_CASE_METHOD(MovingName, "an answer that nobody came back for is not served later") {
  CHECK(must(resolver.look_up("name:1", Time())).empty());
  CHECK(at(Time(1h)) == "127.0.0.2:1");
}

TEST_CASE("a forked child repeats a look-up whose thread it lacks") {
  std::promise<void> child_has_ended;
  net::Resolver resolver(net::Family::kAny,
                         [parent = getpid(), ended = child_has_ended.get_future().share()](
                             const net::HostPort&, net::Family) {
                           if (getpid() == parent) ended.wait();
                           return std::vector{*net::SocketAddress::from_numeric("127.0.0.1", 0)};
                         });
  REQUIRE(must(resolver.look_up("name:1", Time())).empty());
  CHECK(status_of_child([&] {
          return eventually([&] { return !resolver.look_up("name:1", Time())->empty(); });
        }) == 0);
  child_has_ended.set_value();
}

TEST_CASE("a name leads to a server on any of its addresses", "[.][namespace]") {
  const std::string host = GENERATE("127.0.0.2", "127.0.0.3", "[::1]");
  CAPTURE(host);
  Endpoint server = must(Endpoint::create({.address = host + ":0"}));
  Endpoint client = must(Endpoint::create({}));
  REQUIRE_OK(echo(client, server, "many.test" + port_of(server.address())));
}

TEST_CASE("a server listens on the address of its name that this host has", "[.][namespace]") {
  CHECK(udp("partly.test:0").address().starts_with("[::1]"));
}

TEST_CASE("a silent DNS server is named as the cause", "[.][namespace]") {
  const BareTransport dns = udp("127.0.0.1:53");
  Endpoint client = must(Endpoint::create({.settings = {{"peer_timeout_ms", "100"}}}));
  const Response response = client.connect("absent.test:1").call_and_wait(1, as_bytes(""));
  CHECK(response.cause() == Cause::kPeerUnreachable);
  CHECK_THAT(std::string(response.status().message()), has_text("DNS did not"));
  CHECK(is_readable(dns->wait_fd(), kPatience));
}

}  // namespace
}  // namespace rpc::test::names
