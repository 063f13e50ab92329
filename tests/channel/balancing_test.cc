// Which server a channel gives each call to.
#include <algorithm>
#include <memory>
#include <random>
#include <string>

#include "tests/channel/cluster.h"

namespace rpc::test::behaviour {
namespace {

constexpr MethodId kWork = 11;

/// A server either works on one request at a time, or waits for any number at once.
struct Work {
  bool queues = false;
  bool varies = false;
};

void serve_work(Node& node, Work work, Duration mean) {
  auto random = std::make_shared<std::minstd_rand>(mean.count() + node.host->address()[4]);
  node->serve(kWork, {});
  node->serve(kWork, [&node, work, mean, random](Request request) {
    ++node.handled;
    const Duration time =
        work.varies ? mean / 2 + mean * static_cast<int>((*random)() % 1000) / 1000 : mean;
    if (work.queues) {
      node.host->stall(time);
      return request.respond(request.payload());
    }
    node->run_after(
        time, [request = std::move(request)]() mutable { request.respond(request.payload()); });
  });
}

Duration p99_of(Cluster& cluster, const Channel& channel, std::size_t window) {
  Traffic traffic(cluster, channel, kWork, window);
  cluster.run_until([&] { return traffic.succeeded >= 8000; });
  traffic.finish();
  CHECK(traffic.failures.empty());
  return traffic.latency.quantile(0.99);
}

TEST_CASE("a server that is ten times slower does not double the 99th percentile") {
  const Work work{GENERATE(false, true), GENERATE(false, true)};
  const std::size_t window = GENERATE(1, 4, 8, 16, 64);
  CAPTURE(work.queues, work.varies, window);
  Cluster cluster;
  for (Node* const node : cluster.servers)
    serve_work(*node, work, node == &cluster.server ? 1000us : 100us);
  const std::vector<std::string> all = cluster.addresses();
  const Channel healthy = must(Channel::create(*cluster.client.host->endpoint(), {all[1], all[2]}));
  const Duration alone = p99_of(cluster, healthy, window);
  const Duration beside_slow = p99_of(cluster, cluster.open_channel(), window);
  CHECK(beside_slow < 2 * alone);
}

TEST_CASE("equal servers get equal shares, and one that was slow gets its share back") {
  const Work work{GENERATE(false, true), true};
  const std::size_t window = GENERATE(1, 32);
  CAPTURE(work.queues, window);
  Cluster cluster;
  for (Node* const node : cluster.servers) serve_work(*node, work, 100us);
  Traffic traffic(cluster, cluster.open_channel(), kWork, window);
  const auto shares_of_next = [&](std::size_t calls) {
    cluster.take_handled();
    cluster.run_until([&, end = traffic.succeeded + calls] { return traffic.succeeded >= end; });
    return cluster.take_handled();
  };
  for (const std::size_t share : shares_of_next(3000)) CHECK(share > 850);
  serve_work(cluster.server, work, 1000us);
  CHECK(shares_of_next(3000)[0] < 200);
  serve_work(cluster.server, work, 100us);
  shares_of_next(5000);
  for (const std::size_t share : shares_of_next(3000)) CHECK(share > 850);
  traffic.finish();
}

TEST_CASE("at a high rate the shares are even too") {
  const Balancing balancing = GENERATE(Balancing::kLeastOutstanding, Balancing::kRoundRobin);
  Cluster cluster;
  Traffic traffic(cluster, cluster.open_channel({.balancing = balancing}), kCount, 256);
  cluster.run_until([&] { return traffic.succeeded >= 60'000; });
  traffic.finish();
  for (const std::size_t share : cluster.take_handled()) CHECK(share > 18'000);
}

TEST_CASE("a server that has stopped answering soon gets no calls") {
  Cluster cluster;
  Traffic traffic(cluster, cluster.open_channel(), kCount, 4, {.timeout = 10ms});
  cluster.network.run_for(2ms);
  cluster.network.partition(*cluster.client.host, *cluster.server.host);
  cluster.network.run_for(50ms);
  traffic.finish();
  CHECK(traffic.failures.size() <= 4);
  CHECK(traffic.succeeded > 10'000);
}

TEST_CASE("round-robin takes the servers in turn") {
  Cluster cluster;
  const Channel channel = cluster.open_channel({.balancing = Balancing::kRoundRobin});
  for (int round = 0; round < 50; ++round) {
    // A long call cannot go straight to the session that was chosen for it.
    for (int call = 0; call < 3; ++call)
      cluster.call(channel, kEcho, pattern(call == round % 4 ? 5000 : 0));
    REQUIRE(cluster.take_handled() == std::array<std::size_t, 3>{1, 1, 1});
  }
}

TEST_CASE("first-available waits for the first server, and stays with one until it is lost") {
  Cluster cluster;
  cluster.server.host->stall(5ms);
  const Channel channel = cluster.channel_to_all({.balancing = Balancing::kFirstAvailable});
  const auto ten_calls = [&] {
    for (int call = 0; call < 10; ++call) CHECK(cluster.call(channel, kEcho) == kSuccess);
    return cluster.take_handled();
  };
  CHECK(ten_calls() == std::array<std::size_t, 3>{10, 0, 0});
  cluster.server.host->stop();
  CHECK(ten_calls() == std::array<std::size_t, 3>{0, 10, 0});
  cluster.server.start();
  cluster.network.run_for(2s);
  REQUIRE_OK(channel.servers().front().status);
  CHECK(ten_calls() == std::array<std::size_t, 3>{0, 10, 0});

  cluster.servers[1]->host->endpoint()->serve(kEcho, [](Request request) {
    request.reject(absl::FailedPreconditionError("not the leader"));
  });
  CHECK(ten_calls() == std::array<std::size_t, 3>{0, 0, 10});
  CHECK(channel.stats().counters.calls_retried == 2);
}

TEST_CASE("first-available waits for the first server even if the endpoint is first polled late") {
  Cluster cluster;
  const Channel channel = cluster.channel_to_all({.balancing = Balancing::kFirstAvailable});
  const bool does_answer = GENERATE(true, false);
  cluster.client.host->stall(1s);
  cluster.server.host->stall(does_answer ? 1100ms : 1400ms);
  CHECK(cluster.call(channel, kEcho) == kSuccess);
  CHECK(cluster.take_handled().at(does_answer ? 0 : 1) == 1);
}

TEST_CASE("first-available stops waiting for a silent first server when its endpoint shuts down") {
  Cluster cluster;
  cluster.server.host->stall(10s);
  const Channel channel = cluster.channel_to_all({.balancing = Balancing::kFirstAvailable});
  const Call& call = cluster.start(channel, kEcho);
  cluster.network.run_for(10ms);
  REQUIRE(cluster.take_handled() == std::array<std::size_t, 3>{});
  REQUIRE_OK(cluster.client->shutdown(1s));
  CHECK(cluster.finish(call) == kSuccess);
  CHECK(cluster.take_handled() == std::array<std::size_t, 3>{0, 1, 0});
}

TEST_CASE("a key has the same server on every channel, and moves only when that one is lost") {
  Cluster cluster;
  const auto owners = [&](const Channel& channel) {
    std::vector<std::size_t> found;
    for (int key = 0; key < 300; ++key) {
      const std::string text = std::to_string(key);
      REQUIRE(cluster.call(channel, kEcho, {}, {.key = text}) == kSuccess);
      const auto handled = cluster.take_handled();
      found.push_back(std::ranges::max_element(handled) - handled.begin());
    }
    return found;
  };
  const Channel channel = cluster.open_channel({.balancing = Balancing::kByKey});
  const std::vector<std::size_t> before = owners(channel);
  for (std::size_t server = 0; server < 3; ++server) CHECK(std::ranges::count(before, server) > 70);
  // Clients of different releases must agree.
  CHECK(std::vector(before.begin(), before.begin() + 8) ==
        std::vector<std::size_t>{1, 2, 1, 2, 2, 0, 0, 0});

  std::vector<std::string> reversed = cluster.addresses();
  std::ranges::reverse(reversed);
  CHECK(owners(must(Channel::create(*cluster.client.host->endpoint(), reversed,
                                    {.balancing = Balancing::kByKey, .sessions_per_server = 2}))) ==
        before);

  cluster.server.host->stop();
  const std::vector<std::size_t> after = owners(channel);
  for (std::size_t key = 0; key < before.size(); ++key) {
    CHECK((before[key] == 0 ? after[key] != 0 : after[key] == before[key]));
  }
}

}  // namespace
}  // namespace rpc::test::behaviour
