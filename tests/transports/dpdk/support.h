// What the tests of the dpdk transport share.
#pragma once

#include <arpa/inet.h>

#include <initializer_list>
#include <optional>
#include <string>

#include "tests/support/bare_transport.h"
#include "transports/dpdk/frame.h"

namespace rpc::dpdk {

using namespace std::chrono_literals;
using test::BareTransport;
using test::Buffer;
using test::eventually;
using test::has_text;
using test::must;
using test::pattern;

inline Ip ip(const char* text) { return inet_addr(text); }

inline BareTransport open_dpdk(std::string_view address, const SettingTexts& settings = {}) {
  return BareTransport(test::open_transport("dpdk", address, settings));
}

inline std::string refusal(std::string_view address, const SettingTexts& settings) {
  return std::string(test::open_transport("dpdk", address, settings).status().message());
}

inline std::string fact(const BareTransport& transport, std::string_view name) {
  return rpc::to_string(transport.fact(name));
}

/// Both sides receive meanwhile, as ARP needs.
inline Route route_to(BareTransport& from, BareTransport& to) {
  std::optional<Route> route;
  REQUIRE(eventually([&] {
    from.receive();
    to.receive();
    route = must(from->resolve(to.address(), from.now()));
    return route.has_value();
  }));
  return *route;
}

/// Sends one datagram, and requires that it and no other arrives.
inline test::Arrival deliver(BareTransport& from, const Route& route, BareTransport& to,
                             const Buffer& datagram) {
  REQUIRE(eventually([&] { return from.send(route, datagram); }));
  REQUIRE(eventually([&] {
    from.receive();
    return to.receive() > 0;
  }));
  REQUIRE(to.arrivals.size() == 1);
  REQUIRE(test::same_bytes(to.arrivals.front().data, datagram));
  return std::exchange(to.arrivals, {}).front();
}

inline void exchange(BareTransport& from, BareTransport& to, std::size_t bytes = 100) {
  const Route back = deliver(from, route_to(from, to), to, pattern(bytes, 1)).from;
  deliver(to, back, from, pattern(bytes, 2));
}

/// Whether two transports take each other to be on this host. They must agree.
inline bool share_a_host(BareTransport& from, BareTransport& to) {
  const Route route = route_to(from, to);
  const bool is_local = from->is_on_this_host(route, from.now());
  CHECK(to->is_on_this_host(deliver(from, route, to, pattern(50)).from, to.now()) == is_local);
  return is_local;
}

}  // namespace rpc::dpdk
