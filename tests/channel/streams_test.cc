// Streams and bodies through a Channel.
#include "tests/behaviour/streams_bed.h"
#include "tests/channel/cluster.h"
#include "tests/support/lent_memory.h"

namespace rpc::test::behaviour {
namespace {

TEST_CASE("a stream moves to another server until a message has moved, and is never hedged") {
  Cluster cluster;
  const Channel channel = cluster.open_channel({.hedge_after = 1ms});
  const ClientStream stream = must(channel.open_stream(kIdempotentHold));
  write_numbered(stream, 100, 3);
  stream.close_writes();
  cluster.network.run_for(10ms);
  Node& first = cluster.holder();
  first.held.front().reject(absl::UnavailableError(""));
  first.held.clear();
  Node& second = cluster.holder();
  second.host->stop();
  second.held.clear();

  Node& third = cluster.holder();
  const Stream served = third.held.front().stream().value();
  const bool has_read = GENERATE(true, false);
  CHECK((has_read ? read_numbered(served) : write_numbered(served, 10, 3)) == 3);
  cluster.network.run_for(1ms);
  third.host->stop();
  CHECK(read_numbered(stream) == (has_read ? 0 : 3));
  CHECK(ending_of(stream.finish_and_wait()) == maybe_run(Cause::kShuttingDown));
  CHECK(cluster.client.counters().calls_retried == 2);
}

TEST_CASE("an old stream with no message yet waits for its server to restart") {
  Cluster cluster;
  const Channel channel = cluster.channel_to_first();
  const ClientStream stream = must(channel.open_stream(kIdempotentHold));
  cluster.network.run_for(1min);
  cluster.restart_first();
  CHECK(stream.status().ok());
  CHECK(cluster.server.held.size() == 1);
}

TEST_CASE("a body is sent again to the next server, and a call with a destination is not hedged") {
  LentMemory memory;
  Cluster cluster;
  const Channel channel = cluster.open_channel({.hedge_after = 1ms});
  Body body = memory.body(pattern(20'000), 3000);
  Destination destination = memory.destination(20'000, 999);
  std::optional<Response> response;
  must(channel.call(kIdempotentHold, Bytes(), {.body = &body, .response_body = &destination},
                    [&](Response arrived) { response = std::move(arrived); }));
  body = {};
  destination = {};
  cluster.network.run_for(10ms);
  Node& first = cluster.holder();
  first.held.front().reject(absl::UnavailableError(""));
  first.held.clear();
  Request& request = cluster.holder().held.front();
  request.response_body() = request.body();
  request.respond();
  cluster.run_until([&] { return response.has_value(); });
  CHECK(same_bytes(contents_of(response->body()), pattern(20'000)));
  CHECK(memory.holds(response->body()));
  response.reset();
  CHECK(memory.audit() == "");  // NOLINT(readability-container-size-empty): shows the text.
}

}  // namespace
}  // namespace rpc::test::behaviour
