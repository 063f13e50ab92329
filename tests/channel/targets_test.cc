// How a channel finds its servers, and what its calls do while it has none.
#include <algorithm>
#include <map>
#include <memory>
#include <string>

#include "librpc/transport.h"
#include "tests/channel/cluster.h"

namespace rpc::test::behaviour {
namespace {

using Shares = std::array<std::size_t, 3>;

Shares shares_of_six(Cluster& cluster, const Channel& channel) {
  for (int call = 0; call < 6; ++call) CHECK(cluster.call(channel, kEcho) == kSuccess);
  return cluster.take_handled();
}

/// The simulator's transport, with a name server whose answer the test sets.
class WithNames final : public Transport {
 public:
  explicit WithNames(std::unique_ptr<Transport> inner) : inner_(std::move(inner)) {}

  const TransportInfo& info() const override { return inner_->info(); }
  std::size_t send(std::span<const TxPacket> packets, Time now) override {
    return inner_->send(packets, now);
  }
  Burst receive(Time now) override { return inner_->receive(now); }
  Route route_of(const RxPacket& packet) override { return inner_->route_of(packet); }
  absl::StatusOr<std::vector<std::string>> look_up(std::string_view address,
                                                   Time /*now*/) override {
    return address == "store:1" ? answer : std::vector{std::string(address)};
  }
  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override {
    return inner_->resolve(address, now);
  }
  std::string describe(const Route& route) const override { return inner_->describe(route); }
  bool is_on_this_host(const Route& /*route*/, Time /*now*/) override { return true; }
  Duration prepare_to_wait(Time now) override { return inner_->prepare_to_wait(now); }
  VirtualClock* virtual_clock() override { return inner_->virtual_clock(); }

  /// Empty while the look-up is under way.
  absl::StatusOr<std::vector<std::string>> answer = std::vector<std::string>();

 private:
  std::unique_ptr<Transport> inner_;
};

TEST_CASE(
    "a name stands for all its addresses, is looked up again, and outlasts a failure of DNS") {
  Cluster cluster;
  const std::vector<std::string> all = cluster.addresses();
  auto transport = std::make_unique<WithNames>(must(cluster.network.add_host().open_transport()));
  WithNames& dns = *transport;
  Endpoint endpoint = must(Endpoint::create(cluster.client.options, std::move(transport)));
  const Channel channel =
      must(Channel::create(endpoint, "store:1", {.balancing = Balancing::kRoundRobin}));
  const auto shares = [&] {
    for (int call = 0; call < 6; ++call) REQUIRE_OK(channel.call_and_wait(kEcho, Bytes()).status());
    return cluster.take_handled();
  };
  CHECK_THAT(message_of(channel.call_and_wait(kEcho, Bytes(), {.timeout = 5ms}).status()),
             has_text("DNS has not resolved store:1"));
  dns.answer = std::vector{all[0], all[1]};
  endpoint.run_for(5ms);
  CHECK(shares() == Shares{3, 3, 0});

  dns.answer = std::vector{all[1], all[2]};
  endpoint.run_for(11s);
  CHECK(shares() == Shares{0, 3, 3});
  CHECK(cluster.server.counters().open_sessions == 0);
  CHECK(cluster.servers[1]->counters().sessions_connected == 1);

  dns.answer = absl::UnavailableError("no name server");
  endpoint.run_for(30s);
  CHECK(shares() == Shares{0, 3, 3});

  // A server that is down is a reason to look sooner.
  dns.answer = std::vector{all[1], all[2]};
  endpoint.run_for(2s);
  dns.answer = std::vector{all[0], all[1]};
  cluster.servers[2]->host->stop();
  endpoint.run_for(1100ms);
  CHECK(shares() == Shares{3, 3, 0});
}

TEST_CASE("first-available waits a while for DNS to resolve the first server's name") {
  Cluster cluster;
  const std::vector<std::string> all = cluster.addresses();
  auto transport = std::make_unique<WithNames>(must(cluster.network.add_host().open_transport()));
  WithNames& dns = *transport;
  Endpoint endpoint = must(Endpoint::create(cluster.client.options, std::move(transport)));
  const Channel channel = must(
      Channel::create(endpoint, "store:1," + all[1], {.balancing = Balancing::kFirstAvailable}));
  const bool is_prompt = GENERATE(true, false);
  endpoint.run_after(is_prompt ? 200ms : 300ms, [&] { dns.answer = std::vector{all[0]}; });
  REQUIRE_OK(channel.call_and_wait(kEcho, Bytes()).status());
  CHECK(cluster.take_handled() == (is_prompt ? Shares{1, 0, 0} : Shares{0, 1, 0}));
}

TEST_CASE("a resolver's repeated updates do not prolong the wait for a name") {
  Cluster cluster;
  Endpoint endpoint = must(Endpoint::create(
      cluster.client.options,
      std::make_unique<WithNames>(must(cluster.network.add_host().open_transport()))));
  const std::string known = cluster.server.host->address();
  std::optional<TargetUpdate> update;
  const Channel channel =
      must(Channel::create(endpoint, [&](const TargetUpdate& given) { update = given; },
                           {.balancing = Balancing::kByKey}));
  endpoint.run_for(1ms);
  for (int round = 0; round < 3; ++round) {
    (*update)(std::vector<std::string>{known, "store:1"});
    endpoint.run_for(100ms);
  }
  CHECK(channel.servers().size() == 1);
}

TEST_CASE("a resolver's bad target fails no call while another is still being looked up") {
  Cluster cluster;
  auto transport = std::make_unique<WithNames>(must(cluster.network.add_host().open_transport()));
  WithNames& dns = *transport;
  Endpoint endpoint = must(Endpoint::create(cluster.client.options, std::move(transport)));
  const Channel channel = must(Channel::create(endpoint, [](const TargetUpdate& update) {
    update(std::vector<std::string>{"shm://store:1", "store:1"});
  }));
  endpoint.run_after(5ms, [&] { dns.answer = cluster.addresses(); });
  CHECK(channel.call_and_wait(kEcho, Bytes()).status() == absl::OkStatus());
}

TEST_CASE("a resolver can change the servers at any time, and a removed one finishes its calls") {
  Cluster cluster;
  const std::vector<std::string> all = cluster.addresses();
  TargetUpdate update;
  int times_asked = 0;
  const auto resolver = [&](TargetUpdate given) {
    ++times_asked;
    update = std::move(given);
  };
  Channel channel = must(Channel::create(*cluster.client.host->endpoint(), resolver,
                                         {.balancing = Balancing::kRoundRobin}));
  const Call& held = cluster.start(channel, kHold);
  cluster.network.run_for(1ms);
  REQUIRE(times_asked == 1);
  update(std::vector{all[0], all[0]});
  cluster.run_until_held(1);
  CHECK(channel.servers().size() == 1);
  cluster.take_handled();

  update(std::vector{all[1], all[2]});
  cluster.network.run_for(1s);
  CHECK(shares_of_six(cluster, channel) == Shares{0, 3, 3});
  cluster.server.held.front().respond();
  CHECK(cluster.finish(held) == kSuccess);
  cluster.network.run_for(1s);
  CHECK(cluster.server.counters().open_sessions == 0);

  update(absl::InternalError("the registry is down"));
  cluster.network.run_for(1ms);
  CHECK(shares_of_six(cluster, channel) == Shares{0, 3, 3});

  update(std::vector<std::string>());
  cluster.network.run_for(1ms);
  const Call& call = cluster.start(channel, kEcho, {}, {.timeout = 1s});
  CHECK(cluster.finish(call) == not_run(Cause::kDeadlineExceeded));
  CHECK_THAT(message_of(call.status), has_text("the resolver gave no server"));

  channel = {};
  times_asked = 0;
  cluster.network.run_for(1min);
  update(all);
  cluster.network.run_for(1s);
  CHECK(times_asked == 0);
  CHECK(cluster.client.counters().open_sessions == 0);
}

TEST_CASE("a call waits for a server that is not up yet") {
  Cluster cluster;
  cluster.server.host->stop();
  const Channel channel =
      must(Channel::create(*cluster.client.host->endpoint(), cluster.server.host->address()));
  const Call& hasty = cluster.start(channel, kEcho, {}, {.timeout = 1s});
  const Call& unlimited = cluster.start(channel, kEcho);
  const Call& patient = cluster.start(channel, kEcho, {}, {.timeout = 1min});
  CHECK(cluster.finish(hasty) == not_run(Cause::kDeadlineExceeded));
  CHECK((hasty.took >= 1s && hasty.took < 1001ms));
  CHECK(cluster.finish(unlimited) == not_run(Cause::kPeerUnreachable));
  CHECK_THAT(message_of(unlimited.status), has_text("no answer within 5000 ms"));
  cluster.network.run_for(24s);
  cluster.server.start();
  CHECK(cluster.finish(patient) == kSuccess);
  CHECK(patient.took < 31s);
  cluster.check_nothing_left();
}

TEST_CASE("reconnections back off, and those of two clients fall apart") {
  Cluster cluster;
  cluster.server->drain(0s);
  Node& other = cluster.add_node();
  const Channel first =
      must(Channel::create(*cluster.client.host->endpoint(), cluster.server.host->address()));
  const Channel second =
      must(Channel::create(*other.host->endpoint(), cluster.server.host->address()));
  const auto times_of_tries = [](const Node& node) {
    auto times = std::make_shared<std::vector<Time>>();
    node->on_session_event([times, &node](const SessionEvent&) { times->push_back(node->now()); });
    return times;
  };
  const auto own = times_of_tries(cluster.client);
  const auto others = times_of_tries(other);
  cluster.run_until([&] { return own->size() > 20 && others->size() > 20; });
  CHECK(own->at(3) - own->at(0) < 71ms);
  const Duration pause = own->at(20) - own->at(19);
  CHECK((pause >= 500ms && pause <= 1001ms));
  CHECK(std::chrono::abs(own->at(20) - others->at(20)) > 10ms);
  CHECK(cause_of(first.servers().front().status) == Cause::kShuttingDown);
}

TEST_CASE("a call does not wait for servers that will never let it in") {
  Cluster cluster;
  for (Node* const node : cluster.servers) {
    (*node)->authorize_sessions([](const PeerIdentity&) { return false; });
  }
  const Channel channel = cluster.channel_to_all();
  const Call& call = cluster.start(channel, kEcho, {}, {.timeout = 1min});
  CHECK(cluster.finish(call) == not_run(Cause::kPermissionDenied));
  CHECK(call.took < 1ms);
  cluster.server->authorize_sessions(nullptr);
  cluster.network.run_for(2s);
  CHECK(cluster.call(channel, kEcho) == kSuccess);
}

TEST_CASE("targets are read as people type them, and bad options are named") {
  CHECK(Targets(" a:1 ,b:2,, ").addresses == std::vector<std::string>{"a:1", "b:2"});
  Cluster cluster;
  const auto error = [&](Targets targets, const ChannelOptions& options = {}) {
    const absl::Status status =
        Channel::create(*cluster.client.host->endpoint(), std::move(targets), options).status();
    CHECK(absl::IsInvalidArgument(status));
    return message_of(status);
  };
  CHECK_THAT(error(" , "), has_text("at least one target"));
  CHECK_THAT(error("udp://a:1"), has_text("transport is sim"));
  CHECK_THAT(error("a:1", {.sessions_per_server = 0}), has_text("sessions_per_server"));
  CHECK_THAT(error("a:1", {.max_attempts = 0}), has_text("max_attempts"));
  CHECK_THAT(error("a:1", {.hedge_after = 0s}), has_text("hedge_after"));
  CHECK_THAT(error("a:1", {.retry_budget = {.max_tokens = -1}}), has_text("retry_budget"));
  CHECK_THAT(error("a:1", {.resolve_interval = 0s}), has_text("resolve_interval"));
  CHECK_THAT(error("a:1", {.session = {.cc = "nothing"}}), has_text("nothing"));
}

}  // namespace
}  // namespace rpc::test::behaviour
