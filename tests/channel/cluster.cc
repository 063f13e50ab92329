#include "tests/channel/cluster.h"

#include <algorithm>
#include <utility>

namespace rpc::test::behaviour {

Cluster::Cluster(const Setup& setup) : Testbed(setup) {
  for (Node* const node : servers) serve_count(*node);
}

// The handlers use `runs`, which goes before the network does.
Cluster::~Cluster() {
  for (Node* const node : servers) node->host->crash();
}

std::vector<std::string> Cluster::addresses() const {
  std::vector<std::string> all;
  all.reserve(servers.size());
  for (const Node* const node : servers) all.push_back(node->host->address());
  return all;
}

Channel Cluster::channel_to_all(const ChannelOptions& options) {
  return must(Channel::create(*client.host->endpoint(), addresses(), options));
}

Channel Cluster::open_channel(const ChannelOptions& options) {
  Channel channel = channel_to_all(options);
  network.run_for(1ms);
  for (const ServerStatus& each : channel.servers()) REQUIRE_OK(each.status);
  return channel;
}

Channel Cluster::channel_to_first() {
  return must(Channel::create(*client.host->endpoint(), {server.host->address()}));
}

void Cluster::restart_first() {
  server.host->stop();
  server.held.clear();
  network.run_for(1s);
  server.start();
  network.run_for(3s);
}

void Cluster::serve_count(Node& node) {
  node->serve(kCount, [this, &node](Request request) {
    ++node.handled;
    const auto number = decode<std::size_t>(request.payload());
    runs.resize(std::max(runs.size(), number + 1));
    ++runs[number];
    request.respond(request.payload());
  });
}

std::array<std::size_t, 3> Cluster::take_handled() {
  std::array<std::size_t, 3> counts{};
  std::ranges::transform(servers, counts.begin(),
                         [](Node* node) { return std::exchange(node->handled, 0); });
  return counts;
}

Node& Cluster::holder() {
  const auto holds = [](const Node* node) { return !node->held.empty(); };
  run_until([&] { return std::ranges::any_of(servers, holds); });
  REQUIRE(std::ranges::count_if(servers, holds) == 1);
  return **std::ranges::find_if(servers, holds);
}

Traffic::Traffic(Cluster& cluster, Channel channel, MethodInfo method, std::size_t window,
                 CallOptions options)
    : cluster_(cluster), channel_(std::move(channel)), method_(method), options_(options) {
  while (started < window) start_call();
}

void Traffic::start_call() {
  const std::size_t number = started++;
  const Endpoint* const client = cluster_.client.host->endpoint();
  must(channel_.call(method_, detail::bytes_of(number), options_,
                     [this, client, number, started_at = client->now()](const Response& response) {
                       if (response.ok() && decode<std::size_t>(response.payload()) == number) {
                         ++succeeded;
                         latency.record(client->now() - started_at);
                       } else {
                         failures.push_back({response.cause(), response.execution()});
                       }
                       if (!is_finishing_) start_call();
                     }));
}

void Traffic::finish() {
  is_finishing_ = true;
  cluster_.run_until([this] { return succeeded + failures.size() == started; });
}

}  // namespace rpc::test::behaviour
