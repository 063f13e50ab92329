// Finding peers, and reaching them on each kind of network.
#include <sys/socket.h>

#include "tests/transports/verbs/rig.h"
#include "transports/verbs/address_exchange.h"
#include "transports/verbs/address_handles.h"
#include "transports/verbs/parked_packets.h"

namespace rpc::verbs_test {
namespace {

TEST_CASE_METHOD(Rig, "RoCE carries its class and level, and v2 carries ECN") {
  const auto [prefix, type] =
      GENERATE(table<std::string, ibv_gid_type>({{"10.1.0.", IBV_GID_TYPE_ROCE_V2},
                                                 {"2001:db8::", IBV_GID_TYPE_ROCE_V2},
                                                 {"10.1.0.", IBV_GID_TYPE_ROCE_V1}}));
  const bool is_v2 = type == IBV_GID_TYPE_ROCE_V2;
  install(
      {{"a", {{.gids = {{3, prefix + "1", type}}}}}, {"b", {{.gids = {{6, prefix + "2", type}}}}}});
  Node& server = open({{"device", "a"}});
  Node& client =
      open({{"device", "b"}, {"verbs_traffic_class", "105"}, {"verbs_service_level", "3"}});
  require_round_trip(client, server);
  const Route route = must(resolve(client, server));
  CHECK_THAT(client->describe(route), has_text("GID " + prefix + "1 QP "));
  CHECK(client->info().has_ecn == is_v2);

  CHECK(!deliver(client, route, server).congestion_marked);
  const ibv_ah_attr path = fake::last_destination();
  CHECK(int{path.grh.traffic_class} == (is_v2 ? 106 : 105));
  CHECK(int{path.grh.hop_limit} == 255);
  CHECK(int{path.sl} == 3);
  CHECK((path.grh.flow_label != 0) == is_v2);
  fake::mark_congestion(true);
  CHECK(deliver(client, route, server).congestion_marked == is_v2);

  Node& deaf = open({{"device", "a"}, {"verbs_ecn", "off"}});
  CHECK(!deliver(client, must(resolve(client, deaf)), deaf).congestion_marked);
  CHECK(!deliver(deaf, must(resolve(deaf, client)), client).congestion_marked);
}

TEST_CASE_METHOD(Rig, "InfiniBand uses a GRH only if one side needs it") {
  transport_name = "infiniband";
  const bool server_requires = GENERATE(false, true);
  const bool client_asks = GENERATE(false, true);
  fake::Port port = fake::infiniband_port(5);
  port.requires_grh = server_requires;
  install({{"a", {port}}, {"b", {fake::infiniband_port(6)}}});
  Node& server = open({{"device", "a"}, {"verbs_service_level", "12"}});
  Node& client = open({{"device", "b"}, {"verbs_grh", client_asks ? "on" : "off"}});
  require_round_trip(client, server);
  const ibv_ah_attr reply = fake::last_destination();
  CHECK(reply.dlid == 6);
  CHECK(int{reply.sl} == 12);
  CHECK((reply.is_global != 0) == (server_requires || client_asks));
}

TEST_CASE_METHOD(Rig, "only a peer on the endpoint's own port is on this host") {
  const auto share_a_host = [&](const SettingTexts& ours, const SettingTexts& theirs) {
    Node& client = open(ours);
    Node& server = open(theirs);
    const Route route = must(resolve(client, server));
    const bool is_local = client->is_on_this_host(route, now);
    CHECK(server->is_on_this_host(deliver(client, route, server).from, now) == is_local);
    // This is the route of a sender that cannot be answered.
    CHECK(!server->is_on_this_host(Route(), now));
    return is_local;
  };
  CHECK(share_a_host({{"device", "a"}}, {{"device", "a"}}));
  CHECK(!share_a_host({{"device", "a"}}, {{"device", "b"}}));
  install({{"a", {{.gids = {{0, "10.1.0.1"}, {1, "10.2.0.1"}}}}}});
  CHECK(!share_a_host({{"verbs_gid_index", "0"}}, {{"verbs_gid_index", "1"}}));

  transport_name = "infiniband";
  install({{"a", {fake::infiniband_port(5)}}, {"b", {fake::infiniband_port(6)}}});
  for (const char* grh : {"off", "on"}) {
    CHECK(share_a_host({{"device", "a"}, {"verbs_grh", grh}}, {{"device", "a"}}));
    CHECK(!share_a_host({{"device", "a"}, {"verbs_grh", grh}}, {{"device", "b"}}));
  }
  const verbs::Peer other_function{{.gid = {0xfe, 0x80}, .lid = 5, .is_global = 1}, 7};
  CHECK(!open({{"device", "a"}})->is_on_this_host(Route::from(other_function), now));
}

TEST_CASE_METHOD(Rig, "peers that the fabric would keep apart are told why") {
  const auto mismatch = [&](const SettingTexts& ours, const SettingTexts& theirs) {
    Node& client = open(ours);
    return std::string(resolve(client, open(theirs)).status().message());
  };
  install({{"nic", {{.gids = {{0, "10.1.0.1"}, {1, "2001:db8::1"}}}}}});
  CHECK_THAT(mismatch({}, {{"verbs_gid_index", "1"}}),
             has_text("uses RoCE v2 over IPv6 and this endpoint RoCE v2 over IPv4"));
  CHECK_THAT(mismatch({}, {{"verbs_qkey", "7"}}), has_text("Q_Key 0x0007"));

  transport_name = "infiniband";
  fake::Port port = fake::infiniband_port(1);
  port.pkeys = {0xffff, 0x0003};
  fake::Port foreign = fake::infiniband_port(2);
  foreign.gids[0].address = "fec0::2";
  install({{"a", {port}}, {"b", {foreign}}});
  CHECK_THAT(mismatch({}, {{"verbs_pkey", "3"}}),
             has_text("P_Key 0x0003 and this endpoint 0xffff"));
  CHECK_THAT(mismatch({{"verbs_pkey", "3"}}, {{"verbs_pkey", "3"}}), has_text("one full member"));
  CHECK_THAT(mismatch({}, {{"device", "b"}}), has_text("different subnets"));
}

TEST_CASE_METHOD(Rig, "a restarted peer is found at its new queue pair") {
  Node& client = open();
  Node& server = open({{"device", "b"}});
  require_round_trip(client, server);
  const std::string address = server->info().address;
  server.transport.reset();
  now += verbs::AddressExchange::kAnswerLifetime;
  require_round_trip(client, *must(try_open({{"device", "b"}}, address)));
}

TEST_CASE_METHOD(Rig, "an address handle that blocks holds up no other peer", "[threads]") {
  Node& client = open();
  Node& away = open({{"device", "b"}});
  Node& present = open({{"device", "c"}});
  fake::block_address_handles("10.1.0.2", true);
  for (int count = 0; count < 20; ++count) {
    CHECK(!must(client->resolve(away->info().address, now)));
    step();
  }
  require_round_trip(client, present);
  CHECK(client->prepare_to_wait(now) == 1ms);

  SECTION("and its failure is reported, then forgotten") {
    fake::block_address_handles("10.1.0.2", false, true);
    CHECK_THAT(
        std::string(resolve(client, away).status().message()),
        has_text("address handle on a (GID 10.1.0.1) for GID 10.1.0.2: Connection timed out"));
    fake::block_address_handles("10.1.0.2", false);
    now += verbs::AddressHandles::kErrorLifetime;
    require_round_trip(client, away);
  }
  SECTION("nor the closing of the endpoint") {
    client.transport.reset();
    fake::block_address_handles("10.1.0.2", false);
  }
}

TEST_CASE_METHOD(Rig, "answers to a new host wait for its handle, up to a bound", "[threads]") {
  Node& server = open();
  Node& client = open({{"device", "b"}});
  const Route back = deliver(client, must(resolve(client, server)), server).from;
  fake::block_address_handles("10.1.0.2", true);
  constexpr std::size_t kKept = verbs::ParkedPackets::kMaxPerHost;
  for (std::size_t index = 0; index < kKept + 5; ++index) {
    REQUIRE(send(server, back, pattern(300, index)) == 1);
  }
  CHECK(server->counters().send_drops == 5);

  const bool fails = GENERATE(false, true);
  fake::block_address_handles("10.1.0.2", false, fails);
  step_until([&] { return client.arrivals.size() + server->counters().send_drops == kKept + 5; });
  REQUIRE(client.arrivals.size() == (fails ? 0 : kKept));
  if (!fails) CHECK(test::same_bytes(client.arrivals.back().data, pattern(300, kKept - 1)));
}

TEST_CASE_METHOD(Rig, "handles are bounded and renewed, and outlive the sends that use them",
                 "[threads]") {
  std::vector<fake::Device> devices;
  for (int host = 1; host <= 9; ++host) {
    devices.push_back({std::to_string(host), {fake::roce_port("10.1.0." + std::to_string(host))}});
  }
  install(devices);
  Node& hub = open({{"verbs_max_peer_hosts", "2"}});
  std::vector<Route> routes;
  fake::stall_sends(true);
  for (int host = 2; host <= 9; ++host) {
    Node& peer = open({{"device", std::to_string(host)}, {"verbs_receive_queue_packets", "256"}});
    routes.push_back(must(resolve(hub, peer)));
    REQUIRE(send(hub, routes.back(), pattern(10, 1)) == 1);
  }
  CHECK(fake::counts().address_handles == 8);
  fake::stall_sends(false);
  step_until([] { return fake::counts().address_handles == 2; });
  for (std::size_t index = 0; index < routes.size(); ++index) {
    Node& peer = nodes[index + 1];
    CHECK(std::exchange(peer.arrivals, {}).size() == 1);
    deliver(hub, routes[index], peer);
  }

  const std::uint64_t made = fake::counts().address_handles_made;
  now += verbs::AddressHandles::kLifetime;
  step();
  fake::block_address_handles("10.1.0.9", true);
  deliver(hub, routes.back(), nodes.back());
  fake::block_address_handles("10.1.0.9", false);
  step_until([&] { return fake::counts().address_handles_made == made + 1; });
  step_until([] { return fake::counts().address_handles == 2; });
}

// Plays the other side of the exchange by hand.
class Stranger {
 public:
  Stranger() {
    socklen_t length = net::SocketAddress::from_numeric("127.0.0.1", 0)->to_kernel(kernel_);
    REQUIRE(bind(fd_.get(), &kernel_.any, length) == 0);
    REQUIRE(getsockname(fd_.get(), &kernel_.any, &length) == 0);
  }

  std::string address() const { return to_string(net::SocketAddress::from_kernel(kernel_)); }

  void send(const Node& to, const void* data, std::size_t size) const {
    net::KernelAddress kernel = kernel_;
    kernel.ipv4.sin_port = htons(must(net::parse_peer_address(to->info().address)).port);
    REQUIRE(sendto(fd_.get(), data, size, 0, &kernel.any, sizeof(kernel.ipv4)) >= 0);
  }

  /// From then on it hears only from there, as if behind a stateful firewall.
  void send_through(std::string_view host, const Node& to, const void* data,
                    std::size_t size) const {
    net::KernelAddress kernel{};
    const std::uint16_t port = must(net::parse_peer_address(to->info().address)).port;
    const socklen_t length = net::SocketAddress::from_numeric(host, port)->to_kernel(kernel);
    REQUIRE(connect(fd_.get(), &kernel.any, length) == 0);
    REQUIRE(::send(fd_.get(), data, size, 0) >= 0);
  }

  bool has_mail() const { return test::is_readable(fd_.get()); }

  verbs::ExchangeMessage receive() const {
    verbs::ExchangeMessage message;
    REQUIRE(test::is_readable(fd_.get(), test::kPatience));
    REQUIRE(recv(fd_.get(), &message, sizeof(message), MSG_TRUNC) == sizeof(message));
    return message;
  }

 private:
  net::FileDescriptor fd_{socket(AF_INET, SOCK_DGRAM, 0)};
  net::KernelAddress kernel_{};
};

TEST_CASE_METHOD(Rig, "the exchange answers only whole questions, in wire version 1") {
  Node& node = open();
  const Stranger stranger;
  std::string question("rpcv\1\0\1\0nonce!!!", 16);
  question.resize(72);
  stranger.send(node, question.data(), 71);
  stranger.send(node, std::string(72, 'x').data(), 72);
  step_until([&] { return node->counters().receive_errors == 2; });
  CHECK(!stranger.has_mail());

  stranger.send(node, question.data(), 72);
  step_until([&] { return stranger.has_mail(); });
  verbs::ExchangeMessage answer = stranger.receive();
  CHECK(std::to_string(std::exchange(answer.identity.qp_number, 0)) == node.fact("qp_number"));
  const std::string identity(
      "\0\0\0\0\0\0\0\0\0\0\xff\xff\x0a\1\0\1\0\0\0\0CPRL\0\0\xff\xff\2\1\0\0", 32);
  question[6] = 2;
  CHECK(std::string(reinterpret_cast<char*>(&answer), 72) == question.substr(0, 40) + identity);
}

TEST_CASE_METHOD(Rig, "the exchange answers from the address that was asked") {
  const Node& node = *must(try_open({}, GENERATE("0.0.0.0:0", ":0")));
  const Stranger stranger;
  const verbs::ExchangeMessage question{.nonce = 7, .asked = {}, .identity = {}};
  stranger.send_through("127.0.0.2", node, &question, sizeof(question));
  step_until([&] { return stranger.has_mail(); });
  CHECK(stranger.receive().nonce == 7);
}

TEST_CASE_METHOD(Rig, "a question is repeated, and only its own answer counts") {
  Node& node = open();
  const Stranger stranger;
  const auto ask = [&] { return node->resolve(stranger.address(), now); };
  CHECK(!must(ask()));
  verbs::ExchangeMessage message = stranger.receive();
  CHECK(!must(ask()));
  CHECK(!stranger.has_mail());
  now += verbs::AddressExchange::kRepeatInterval;
  CHECK(!must(ask()));
  CHECK(stranger.receive().nonce == message.nonce);

  message.kind = verbs::ExchangeMessage::Kind::kAnswer;
  message.version = 2;
  ++message.nonce;
  stranger.send(node, &message, sizeof(message));
  step_until([&] { return node->counters().receive_errors == 1; });
  CHECK(!must(ask()));
  --message.nonce;
  stranger.send(node, &message, sizeof(message));
  step_until([&] { return !ask().ok(); });
  CHECK_THAT(std::string(ask().status().message()), has_text("speaks version 2"));
}

}  // namespace
}  // namespace rpc::verbs_test
