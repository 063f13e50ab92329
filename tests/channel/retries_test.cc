// Which calls a channel tries again, and which it does not.
#include <algorithm>
#include <memory>

#include "librpc/coroutine.h"
#include "librpc/typed.h"
#include "tests/channel/cluster.h"

namespace rpc::test::behaviour {
namespace {

constexpr MethodId kRefuse = 12;

void serve_refusals(Node& node, const absl::Status& status) {
  node->serve(kRefuse, [&node, status](Request request) {
    ++node.handled;
    request.reject(status);
  });
}

std::size_t total(const std::array<std::size_t, 3>& counts) {
  return counts[0] + counts[1] + counts[2];
}

TEST_CASE("a rolling restart fails no call and runs none twice") {
  const bool drains = GENERATE(true, false);
  const double loss = GENERATE(0.0, 0.02);
  CAPTURE(drains, loss);
  Cluster cluster({.network = {.faults = {.loss = loss}}});
  const Channel channel = cluster.channel_to_all();
  Traffic traffic(cluster, channel, kCount, 32);
  for (Node* const node : cluster.servers) {
    cluster.run_until([&, end = node->handled + 2000] { return node->handled >= end; });
    if (drains) {
      (*node)->drain(1s);
      cluster.run_until([&] { return (*node)->is_drained(); });
      if (loss == 0) CHECK(node->counters().requests_refused == 0);
    }
    REQUIRE_OK((*node)->shutdown(1s));
    node->host->stop();
    node->start();
    cluster.serve_count(*node);
  }
  traffic.finish();
  CHECK(traffic.failures.empty());
  CHECK(std::ranges::count(cluster.runs, 1) == std::ssize(cluster.runs));
  CHECK(cluster.runs.size() == traffic.started);
  CHECK(channel.stats().counters.retries_denied == 0);
  if (!drains) CHECK(channel.stats().counters.calls_retried > 0);
}

TEST_CASE("when a server crashes, its calls are repeated only if they are idempotent") {
  const bool is_idempotent = GENERATE(false, true);
  Cluster cluster;
  // More than the budget has tokens for.
  Traffic traffic(cluster, cluster.open_channel(), {kCount.id, {}, is_idempotent}, 900);
  cluster.run_until([&] { return traffic.succeeded >= 20'000; });
  cluster.server.host->crash();
  cluster.server.start();
  cluster.serve_count(cluster.server);
  cluster.run_until([&] { return traffic.succeeded >= 40'000; });
  traffic.finish();
  if (is_idempotent) {
    CHECK(traffic.failures.empty());
  } else {
    CHECK(!traffic.failures.empty());
    CHECK(traffic.failures ==
          std::vector(traffic.failures.size(), maybe_run(Cause::kPeerRestarted)));
    CHECK(std::ranges::max(cluster.runs) == 1);
  }
}

TEST_CASE("a server that crashed while the channel was idle fails no call") {
  const bool restarts = GENERATE(true, false);
  const Duration pause = GENERATE(20ms, 3000ms);
  Cluster cluster;
  const Channel channel = cluster.open_channel({.balancing = Balancing::kFirstAvailable});
  Traffic before(cluster, channel, kCount, 8);
  cluster.network.run_for(1ms);
  before.finish();
  cluster.server.host->crash();
  if (restarts) cluster.server.start();
  cluster.network.run_for(pause);
  for (const std::size_t size : {0, 100, 100'000}) cluster.start(channel, kEcho, pattern(size));
  CHECK(cluster.finish_all() == 0);
  cluster.check_nothing_left();
}

TEST_CASE("the calls that follow a pause all wait for one Ping, and can be cancelled meanwhile") {
  Cluster cluster({.client = {{"slots", "4"}}});
  const Channel channel = cluster.open_channel({.balancing = Balancing::kFirstAvailable});
  cluster.network.run_for(100ms);
  const std::deque<Sent>& sent = cluster.capture();
  const Call& cancelled = cluster.start(channel, kEcho);
  channel.cancel(cancelled.id);
  for (int call = 0; call < 10; ++call) cluster.start(channel, kEcho);
  CHECK(cluster.finish_all() == 1);
  CHECK(cancelled.ending == not_run(Cause::kCancelled));
  CHECK(cluster.call(channel, kEcho) == kSuccess);
  cluster.network.run_for(100ms);
  CHECK(cluster.call(channel, {kEcho, {}, kIdempotent}) == kSuccess);
  const auto is_ping = [](const Sent& each) {
    return has_frame(each.data, wire::FrameType::kPing);
  };
  CHECK(std::ranges::count_if(sent, is_ping) == 1);
}

TEST_CASE("a call that kills each server that runs it stops at max_attempts") {
  Cluster cluster;
  const Call& call = cluster.start(cluster.open_channel({.max_attempts = 2}), kIdempotentHold);
  for (int attempt = 0; attempt < 2; ++attempt) {
    Node& node = cluster.holder();
    node.host->crash();
    node.held.clear();
  }
  CHECK(cluster.finish(call) == maybe_run(Cause::kPeerSilent));
  CHECK(total(cluster.take_handled()) == 2);
}

TEST_CASE("a call that may have run is never reported as not executed") {
  Cluster cluster;
  const Call& call = cluster.start(cluster.open_channel(), kIdempotentHold);
  Node& first = cluster.holder();
  for (Node* const node : cluster.servers) (*node)->serve(kHold, {});
  first.host->crash();
  CHECK(cluster.finish(call) == maybe_run(Cause::kUnknownMethod));
}

TEST_CASE("a handler's error is an answer, even to an idempotent call") {
  Cluster cluster;
  const Call& call = cluster.start(cluster.open_channel(), kIdempotentHold);
  cluster.holder().held.front().fail(absl::UnavailableError("no"));
  CHECK(cluster.finish(call) == ran(Cause::kApplication));
  CHECK(total(cluster.take_handled()) == 1);
}

TEST_CASE("a retry carries the payload, the metadata and what is left of the timeout") {
  const std::size_t size = GENERATE(0, 32, 100'000);
  const bool has_metadata = GENERATE(false, true);
  Cluster cluster;
  const Channel channel =
      must(Channel::create(*cluster.client.host->endpoint(), cluster.server.host->address()));
  // At this rate, most short calls are retained by their session.
  Traffic traffic(cluster, channel, kCount, 8);
  cluster.network.run_for(1ms);
  const Metadata metadata = has_metadata ? Metadata{{"k", "v"}} : Metadata();
  const Call& call = cluster.start(channel, kHold, pattern(size),
                                   {.timeout = 1s, .metadata = has_metadata ? &metadata : nullptr});
  traffic.finish();
  for (std::size_t attempt = 0; attempt < 3; ++attempt) {
    cluster.run_until_held(attempt + 1);
    Request& request = cluster.server.held.back();
    CHECK(std::ranges::equal(request.payload(), pattern(size)));
    CHECK(request.metadata() == metadata);
    CHECK(*request.time_left() < 1s - attempt * 100ms);
    cluster.network.run_for(100ms);
    attempt < 2 ? request.reject(absl::UnavailableError("busy")) : request.respond();
  }
  CHECK(cluster.finish(call) == kSuccess);
  cluster.server.held.clear();
  cluster.check_nothing_left();
}

TEST_CASE("a refusal that would not change is tried once at each server") {
  Cluster cluster;
  for (Node* const node : cluster.servers)
    serve_refusals(*node, absl::PermissionDeniedError("not you"));
  const Call& call = cluster.start(cluster.open_channel({.max_attempts = 5}), kRefuse);
  CHECK(cluster.finish(call) == not_run(Cause::kRejected));
  CHECK(call.status.message() == "not you");
  CHECK(cluster.take_handled() == std::array<std::size_t, 3>{1, 1, 1});

  cluster.servers[2]->host->endpoint()->serve(kSpare, [](Request request) { request.respond(); });
  const Channel channel = cluster.open_channel();
  for (int count = 0; count < 20; ++count) CHECK(cluster.call(channel, kSpare) == kSuccess);
}

TEST_CASE("a refusal waits a while for a server that is still in its first handshake") {
  Cluster cluster;
  const bool comes_up = GENERATE(true, false);
  Node& late = *cluster.servers[2];
  late.host->endpoint()->serve(kSpare, [](Request request) { request.respond(); });
  late.host->stall(comes_up ? 50ms : 2s);
  const Balancing balancing = GENERATE(Balancing::kLeastOutstanding, Balancing::kFirstAvailable);
  const CallOptions options{.timeout = GENERATE(100ms, 1000ms)};
  const Call& call =
      cluster.start(cluster.channel_to_all({.balancing = balancing}), kSpare, {}, options);
  CHECK(cluster.finish(call) == (comes_up ? kSuccess : not_run(Cause::kUnknownMethod)));
  CHECK((call.took >= 50ms && call.took < 300ms));
}

TEST_CASE("a busy refusal is retried with back-off, and is what the caller sees in the end") {
  Cluster cluster;
  for (Node* const node : cluster.servers) serve_refusals(*node, absl::UnavailableError("busy"));
  const bool has_timeout = GENERATE(true, false);
  const Call& call =
      cluster.start(cluster.open_channel({.retry_timeout = has_timeout ? 1h : 500ms}), kRefuse, {},
                    {.timeout = has_timeout ? OptionalDuration(500ms) : std::nullopt});
  CHECK(cluster.finish(call) == not_run(Cause::kRejected));
  CHECK((call.took > 400ms && call.took <= 501ms));
  const std::size_t attempts = total(cluster.take_handled());
  CHECK((attempts >= 30 && attempts <= 51));
}

TEST_CASE("the budget keeps retries to a tenth of the calls") {
  Cluster cluster;
  for (Node* const node : cluster.servers)
    serve_refusals(*node, absl::ResourceExhaustedError("full"));
  const Channel channel = cluster.open_channel();
  Traffic traffic(cluster, channel, kRefuse, 64, {.timeout = 1s});
  cluster.run_until([&] { return traffic.failures.size() >= 10'000; });
  traffic.finish();
  const std::size_t retries = total(cluster.take_handled()) - traffic.started;
  CHECK(retries > traffic.started / 12);
  CHECK(retries <= traffic.started / 10 + 110);
  CHECK(channel.stats().counters.calls_retried == retries);
  CHECK(channel.stats().counters.retries_denied > 9000);
}

TEST_CASE("one server that refuses everything does not use up the budget") {
  Cluster cluster;
  cluster.server->serve(kCount, {});
  Traffic traffic(cluster, cluster.open_channel(), kCount, GENERATE(1, 32));
  cluster.run_until([&] { return traffic.started >= 20'000; });
  traffic.finish();
  CHECK(traffic.failures.empty());
}

TEST_CASE("only an idempotent call is hedged, and the first answer counts") {
  Cluster cluster;
  const Channel channel = cluster.open_channel({.max_attempts = 2, .hedge_after = 10ms});
  const Call& plain = cluster.start(channel, kHold);
  cluster.network.run_for(1s);
  Node& only = cluster.holder();
  only.held.clear();
  CHECK(cluster.finish(plain) == ran(Cause::kRequestDropped));

  Buffer destination(100'000);
  const Call& hedged =
      cluster.start(channel, kIdempotentHold, {}, {.response_buffer = destination});
  Node& slow = cluster.holder();
  cluster.network.run_for(1s);
  CHECK(channel.stats().counters.calls_hedged == 1);
  for (Node* const node : cluster.servers) {
    if (node != &slow && !node->held.empty())
      node->held.front().respond(pattern(destination.size()));
  }
  CHECK(cluster.finish(hedged) == kSuccess);
  CHECK(destination == pattern(destination.size()));
  cluster.run_until([&] { return slow.held.front().abandoned(); });
  for (Node* const node : cluster.servers) node->held.clear();
  cluster.check_nothing_left();
}

TEST_CASE("a call that is cancelled at any moment ends once, and is not tried again") {
  for (Duration delay = 0us; delay < 40us; delay += 500ns) {
    Cluster cluster;
    for (Node* const node : cluster.servers) serve_refusals(*node, absl::UnavailableError("busy"));
    const Channel channel = cluster.open_channel();
    Traffic traffic(cluster, channel, kCount, 8);
    cluster.network.run_for(200us);
    const Call& call = cluster.start(channel, kRefuse);
    cluster.client->run_after(delay, [&] { channel.cancel(call.id); });
    traffic.finish();
    REQUIRE(cluster.finish(call).cause == Cause::kCancelled);
    REQUIRE(call.took < delay + 5us);
    cluster.network.run_for(10ms);
    REQUIRE(call.completions == 1);
  }
}

TEST_CASE("a cancel is not lost while the failure of its call is on the way to the channel") {
  Cluster cluster;
  const Channel channel = cluster.open_channel({.balancing = Balancing::kFirstAvailable});
  Traffic traffic(cluster, channel, kCount, 8);
  cluster.network.run_for(1ms);
  traffic.finish();
  // The two fail together, and this one's callback runs first.
  std::vector<CallId> ids;
  std::vector<Cause> causes;
  const auto cancel_all = [&](const Response& response) {
    causes.push_back(response.cause());
    for (const CallId id : ids) channel.cancel(id);
  };
  cluster.call(channel, kIdempotentHold, {}, {.timeout = 0s});
  cluster.call(channel, kSpare, {}, {.timeout = 0s});
  cluster.server->serve(
      kSpare, [&](Request request) { cluster.server.held.push_back(std::move(request)); });
  for (int pair = 0; pair < 4; ++pair) {
    ids.push_back(must(channel.call(kSpare, Bytes(), {}, cancel_all)));
    ids.push_back(must(channel.call(kIdempotentHold, Bytes(), {}, cancel_all)));
  }
  cluster.run_until_held(ids.size());
  cluster.server.host->stop();
  cluster.network.run_for(1s);
  CHECK(causes.size() == ids.size());
  CHECK(std::ranges::count(causes, Cause::kCancelled) == 4);
}

TEST_CASE("typed, blocking and coroutine calls are retried too") {
  static constexpr rpc::Method<int, int> kDouble{20, "Double"};
  Cluster cluster;
  rpc::serve(*cluster.servers[2]->host->endpoint(), kDouble, [](int value) { return 2 * value; });
  const Channel channel = cluster.open_channel({.balancing = Balancing::kRoundRobin});
  CHECK(*call_and_wait(channel, kDouble, 1) == 2);
  CHECK(*run_task(*cluster.client.host->endpoint(), async_call(channel, kDouble, 2)) == 4);
  int result = 0;
  must(call(channel, kDouble, 3, {}, [&](const Reply<int>& reply) { result = *reply; }));
  cluster.run_until([&] { return result == 6; });
  const MethodStats stats = channel.stats().methods.back();
  CHECK(stats.name == "Double");
  CHECK(stats.calls.count(absl::StatusCode::kOk) == 3);
  CHECK(stats.calls.count(absl::StatusCode::kUnimplemented) > 0);
}

TEST_CASE("a server that leaves a ping unanswered is given up, though calls are rare and short") {
  Cluster cluster;
  const Channel channel = cluster.open_channel({.balancing = Balancing::kFirstAvailable});
  cluster.network.run_for(100ms);
  cluster.network.partition(*cluster.client.host, *cluster.server.host);
  for (int second = 0; second < 20; ++second) {
    const Ending ending = cluster.call(channel, kEcho, {}, {.timeout = 50ms});
    CHECK((second < 7 || ending == kSuccess));
    cluster.network.run_for(1s);
  }
}

TEST_CASE("an idempotent call does not spend its attempts on servers that have all restarted") {
  Cluster cluster;
  const Channel channel = cluster.open_channel();
  for (Node* const node : cluster.servers) {
    node->host->crash();
    node->start();
  }
  cluster.network.run_for(100ms);
  CHECK(cluster.call(channel, MethodInfo{kEcho, {}, kIdempotent}) == kSuccess);
}

TEST_CASE("the first call after a time with no polling is moved off a restarted server") {
  Cluster cluster;
  const Channel channel = cluster.channel_to_first();
  // Frequent calls turn the fast path on, and only a later poll would turn it off.
  Traffic traffic(cluster, channel, kCount, 64);
  cluster.network.run_for(Duration(GENERATE(5200us, 5500us)));
  traffic.finish();
  cluster.client.host->stall(2s);
  cluster.server.host->crash();
  cluster.server.start();
  cluster.serve_count(cluster.server);
  cluster.network.run_for(1s);
  CHECK(cluster.call(channel, kCount, encode(std::size_t{0})) == kSuccess);
}

TEST_CASE("the time that a long call has run does not count against its wait for a server") {
  Cluster cluster;
  const Channel channel = cluster.channel_to_first();
  const Call& call = cluster.start(channel, kIdempotentHold);
  cluster.network.run_for(1min);
  cluster.restart_first();
  REQUIRE(cluster.server.held.size() == 1);
  cluster.server.held.front().respond();
  CHECK(cluster.finish(call) == kSuccess);
}

}  // namespace
}  // namespace rpc::test::behaviour
