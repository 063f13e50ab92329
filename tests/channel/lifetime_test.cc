// A channel, its endpoint and its calls can end in any order.
#include "librpc/coroutine.h"
#include "tests/channel/cluster.h"

namespace rpc::test::behaviour {
namespace {

TEST_CASE("a channel that is dropped finishes its calls, and then closes its sessions") {
  Cluster cluster;
  const Call& call = cluster.start(cluster.open_channel(), kHold);
  Node& first = cluster.holder();
  cluster.network.run_for(1s);
  first.held.front().reject(absl::UnavailableError("busy"));
  first.held.clear();
  cluster.holder().held.front().respond();
  CHECK(cluster.finish(call) == kSuccess);
  cluster.network.run_for(1s);
  CHECK(cluster.client.counters().open_sessions == 0);
  cluster.check_nothing_left();
}

TEST_CASE("a channel that is dropped before it has called its resolver fails its calls at once") {
  Cluster cluster;
  bool was_called = false;
  const Call& call =
      cluster.start(must(Channel::create(*cluster.client.host->endpoint(),
                                         [&](const TargetUpdate&) { was_called = true; })),
                    kEcho);
  CHECK(cluster.finish(call) == not_run(Cause::kSessionClosed));
  CHECK_THAT(message_of(call.status), has_text("before it had called its resolver"));
  CHECK((call.took < 1ms && !was_called));
}

TEST_CASE("run_task returns as soon as its task has finished on another simulated endpoint") {
  Cluster cluster;
  const Channel channel = cluster.open_channel();
  Node& idle = cluster.add_node();
  const Time start = cluster.network.now();
  CHECK(run_task(*idle.host->endpoint(), async_call(channel, kEcho, Bytes())).ok());
  CHECK(cluster.network.now() - start < 1ms);
}

TEST_CASE("the end of its endpoint ends a channel's calls, waiting ones too") {
  const bool shuts_down = GENERATE(false, true);
  Cluster cluster;
  const Channel channel = cluster.open_channel();
  const Channel unresolved =
      must(Channel::create(*cluster.client.host->endpoint(), [](const TargetUpdate&) {}));
  const Call& sent = cluster.start(channel, kIdempotentHold);
  const Call& waiting = cluster.start(unresolved, kEcho, {}, {.timeout = 1h});
  cluster.holder();
  if (shuts_down) {
    CHECK(absl::IsDeadlineExceeded(cluster.client->shutdown(1s)));
  } else {
    cluster.client.host->stop();
  }
  CHECK((sent.completions == 1 && waiting.completions == 1));
  CHECK(sent.ending == maybe_run(Cause::kShuttingDown));
  CHECK(waiting.ending == not_run(Cause::kShuttingDown));
  CHECK(channel.call_and_wait(kEcho, Bytes()).cause() == Cause::kShuttingDown);
  if (!shuts_down) CHECK_THROWS_AS(channel.servers(), UsageError);
}

TEST_CASE("calls that wait for a server are bounded, and a refusal leaves the buffer") {
  Cluster cluster({.client = {{"max_pending_calls", "3"}, {"max_message_bytes", "5000"}}});
  const Channel channel =
      must(Channel::create(*cluster.client.host->endpoint(), [](const TargetUpdate&) {}));
  CHECK(channel.call_and_wait(kEcho, pattern(5001)).cause() == Cause::kMessageTooLarge);
  for (int call = 0; call < 3; ++call) cluster.start(channel, kEcho);
  MsgBuf buffer = must(cluster.client->allocate(100));
  const Response refused = channel.call_and_wait(kEcho, std::move(buffer));
  CHECK(refused.cause() == Cause::kOverloaded);
  CHECK(buffer.size() == 100);  // NOLINT(bugprone-use-after-move): it was refused.
  CHECK(Channel().call_and_wait(kEcho, Bytes()).cause() == Cause::kSessionClosed);
}

TEST_CASE("a draining server can still call a channel's endpoint back") {
  Cluster cluster;
  const Channel channel = cluster.open_channel({.balancing = Balancing::kFirstAvailable});
  const Call& call = cluster.start(channel, kHold);
  cluster.run_until_held(1);
  const Session back = cluster.server.held.front().session();
  cluster.server->drain(10ms);
  cluster.network.run_for(1s);
  CHECK(!cluster.server->is_drained());
  cluster.server.held.front().respond();
  CHECK(cluster.finish(call) == kSuccess);
  cluster.network.run_for(1s);
  CHECK(cluster.server->is_drained());
  CHECK(cluster.echoes(back));
}

}  // namespace
}  // namespace rpc::test::behaviour
