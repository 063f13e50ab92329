// `Endpoint::drain`, as plain sessions see it.
#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

TEST_CASE("a draining server serves a client until that has been told, even if the word is lost") {
  Testbed bed;
  const Session session = bed.open();
  const Session back = bed.server.events.at(0).session;
  CHECK(!bed.server->is_drained());
  bed.lose_next(wire::FrameType::kGoAway, 3);
  bed.server->drain(1h);
  while (!session.is_peer_draining()) REQUIRE(bed.echoes(session));
  bed.network.run_for(100ms);
  CHECK(bed.server->is_drained());
  CHECK(bed.call(session, kEcho, pattern(GENERATE(1, 5000))) == not_run(Cause::kShuttingDown));
  CHECK(bed.call(bed.client.connect(bed.server), kEcho) == not_run(Cause::kShuttingDown));
  CHECK((bed.echoes(back) && !back.is_peer_draining()));
  const Session outward = bed.server.connect(bed.client);
  CHECK(bed.echoes(outward));
  CHECK(bed.echoes(bed.client.events.back().session));
  bed.check_nothing_left();
}

TEST_CASE("a busy or silent client puts off refusals only for the notice") {
  const bool is_silent = GENERATE(false, true);
  Testbed bed;
  const Session session = bed.open();
  const Node& other = bed.add_node();
  const Session holder = bed.open(other);
  const Call& held = bed.start(holder, is_silent ? kEcho : kHold);
  bed.network.run_for(1ms);
  if (is_silent) other.host->stall(1s);
  bed.server->drain(100ms);
  bed.server->drain(0s);
  bed.network.run_for(99ms);
  CHECK(bed.echoes(session));
  bed.network.run_for(2ms);
  CHECK(bed.call(session, kEcho) == not_run(Cause::kShuttingDown));
  CHECK(bed.server->is_drained() == is_silent);
  for (Request& request : bed.server.held) request.respond();
  CHECK(bed.finish(held) == kSuccess);
  CHECK(bed.server->is_drained());
}

}  // namespace
}  // namespace rpc::test::behaviour
