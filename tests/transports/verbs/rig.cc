#include "tests/transports/verbs/rig.h"

namespace rpc::verbs_test {

std::string Node::fact(std::string_view name) const {
  for (const Fact& fact : transport->facts()) {
    if (fact.name == name) return to_string(fact.value);
  }
  return "none";
}

Rig::Rig(fake::Provider provider) {
  install({{.name = "a", .ports = {fake::roce_port("10.1.0.1")}, .provider = provider},
           {.name = "b", .ports = {fake::roce_port("10.1.0.2")}, .provider = provider},
           {.name = "c", .ports = {fake::roce_port("10.1.0.3")}, .provider = provider}});
}

Rig::~Rig() { close_all(); }

void Rig::install(std::vector<fake::Device> devices) {
  close_all();
  fake::install(std::move(devices));
}

void Rig::close_all() {
  nodes.clear();
  // A thread that made an address handle may be the last to let go of a device.
  CHECK(test::eventually([] { return fake::counts().objects == 0; }, 10s));
  const std::vector<std::string> violations = fake::take_violations();
  CAPTURE(violations);
  CHECK(violations.empty());
}

absl::StatusOr<Node*> Rig::try_open(const SettingTexts& settings, std::string_view address) {
  auto transport = test::open_transport(transport_name, address, settings);
  if (!transport.ok()) return transport.status();
  return &nodes.emplace_back(Node{*std::move(transport), {}});
}

std::string Rig::open_error(const SettingTexts& settings) {
  return std::string(try_open(settings).status().message());
}

void Rig::step() {
  now += 1ms;
  for (Node& node : nodes) {
    if (node.transport == nullptr) continue;
    for (const RxPacket& packet : node->receive(now).packets) {
      node.arrivals.push_back({.data = Buffer(packet.data.begin(), packet.data.end()),
                               .from = node->route_of(packet),
                               .congestion_marked = packet.congestion_marked});
    }
  }
}

void Rig::step_until(const std::function<bool()>& done) {
  while (!done()) {
    // Real threads make the address handles, and this clock must not run far ahead of them.
    std::this_thread::sleep_for(100us);
    step();
    if (now > Time(120s)) FAIL("what the test waits for did not happen");
  }
}

absl::StatusOr<Route> Rig::resolve(Node& from, const Node& to) {
  absl::StatusOr<std::optional<Route>> route;
  step_until([&] {
    route = from->resolve(to->info().address, now);
    return !route.ok() || route->has_value();
  });
  if (!route.ok()) return route.status();
  return **route;
}

std::size_t Rig::send(Node& from, const Route& route, Bytes datagram, std::size_t copies) {
  const std::vector<TxPacket> packets(copies,
                                      {.route = route, .head = datagram, .body = {}, .hold = {}});
  return from->send(packets, now);
}

test::Arrival Rig::deliver(Node& from, const Route& route, Node& to, std::size_t size) {
  const Buffer datagram = pattern(size, now.time_since_epoch().count());
  REQUIRE(send(from, route, datagram) == 1);
  step_until([&] { return !to.arrivals.empty(); });
  REQUIRE(to.arrivals.size() == 1);
  REQUIRE(test::same_bytes(to.arrivals[0].data, datagram));
  return std::exchange(to.arrivals, {})[0];
}

void Rig::require_round_trip(Node& client, Node& server) {
  const Route route = must(resolve(client, server));
  const Route back = deliver(client, route, server).from;
  REQUIRE(deliver(server, back, client).from == route);
}

std::string Rig::wait_for_fault(Node& node) {
  step_until([&] { return node->has_fault(); });
  return std::string(node->take_fault().message());
}

}  // namespace rpc::verbs_test
