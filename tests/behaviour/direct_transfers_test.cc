// The core's side of direct transfers, over a transport that stands in for RDMA.
#include "tests/behaviour/bodies_bed.h"
#include "tests/behaviour/raw_peer.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

TEST_CASE("a direct transfer moves a body or a payload in steps, and none of it in datagrams") {
  BodiesBed bed({}, /*has_direct_transfers=*/true);
  const Duration delay = GENERATE(0ms, 30ms);
  bed.fabric.delay = [delay] { return delay; };
  bed.server->serve(kEchoBody, bed.echo_body(), bed.placing());
  const Session session = bed.open();
  const double loss = GENERATE(0.0, 0.2);
  bed.network.set_faults({.loss = loss, .duplication = loss, .reordering = loss});
  bed.network.reset_stats();
  bed.piece_bytes = 20'000;
  CHECK(bed.is_echoed(bed.send(session, kEchoBody, 200'000, 200'000), 200'000));
  CHECK(bed.was_placed);
  CHECK(bed.echoes(session, 100'000));
  for (const Node* const node : {&bed.server, &bed.client}) {
    const Counters counters = node->counters();
    CHECK((counters.direct_transfers == 2 && counters.direct_bytes == 300'000 &&
           counters.direct_fallbacks == 0));
    CHECK(node->host->downlink_stats().bytes < 50'000);
  }
  bed.check_memory();
}

TEST_CASE("a direct transfer that fails at any step falls back to datagrams, and runs once") {
  for (const DirectFault fault : {DirectFault::kCannotRead, DirectFault::kCannotExpose,
                                  DirectFault::kExposureFails, DirectFault::kReadFails}) {
    // The request and the response take three steps each, and each asks once if it can read.
    for (int step = 0; step < (fault == DirectFault::kCannotRead ? 2 : 6); ++step) {
      CAPTURE(fault, step);
      BodiesBed bed({.network = {.faults = {.loss = 0.05}}}, /*has_direct_transfers=*/true);
      bed.fabric.delay = [] { return 10us; };
      bed.fabric.fails = [fault, left = step](DirectFault at) mutable {
        return at == fault && left-- == 0;
      };
      bed.server->serve(kEchoBody, bed.echo_body(), bed.placing(1000));
      CHECK(bed.is_echoed(bed.send(bed.open(), kEchoBody, 12'000, 12'000), 12'000));
      CHECK((bed.server.handled == 1 && bed.placements == 1));
      CHECK(bed.server.counters().direct_fallbacks + bed.client.counters().direct_fallbacks == 1);
      bed.check_memory();
    }
  }
}

TEST_CASE("a session that is encrypted or has a rate limit sends in datagrams") {
  const bool is_encrypted = GENERATE(true, false);
  const SettingTexts settings = shared_credentials(is_encrypted ? "psk" : "auto");
  BodiesBed bed({settings, settings}, /*has_direct_transfers=*/true);
  const Session session = bed.open();
  if (!is_encrypted) REQUIRE_OK(session.configure({.rate_limit_gbps = 1}));
  CHECK(bed.await(bed.send(session, kSink, 50'000)) == kSuccess);
  CHECK(bed.fabric.last_offer == 0);
}

TEST_CASE("a call that is cancelled is known not to have run until all of it is exposed") {
  BodiesBed bed({}, /*has_direct_transfers=*/true);
  bed.fabric.delay = [] { return 1ms; };
  const Session session = bed.open();
  const auto [after, execution] =
      GENERATE(std::pair(1500us, Execution::kNotExecuted), std::pair(3500us, Execution::kUnknown));
  const auto& response = bed.send(session, kSink, 8000);
  bed.network.run_for(after);
  session.cancel(bed.last_call);
  CHECK(bed.await(response) == Ending{Cause::kCancelled, execution});
  // The transport has yet to take the peer's access away.
  CHECK(bed.memory.outstanding() == 1);
  bed.check_memory();
}

const SettingTexts kBudgetOfOne{{"max_message_bytes", "100000"},
                                {"receive_budget_bytes", "100000"}};

TEST_CASE("direct transfers that complete count as their session's progress") {
  BodiesBed bed({.server = kBudgetOfOne}, /*has_direct_transfers=*/true);
  bed.piece_bytes = LentMemory::kOnePiece;
  // Each waits for its offer for much less than stall_eviction_ms, and all of them for much more.
  bed.fabric.delay = [] { return 30ms; };
  const Session session = bed.open();
  for (int count = 0; count < 20; ++count) {
    bed.send(session, kSink, 20'000);
    bed.network.run_for(7ms);
  }
  for (const auto& response : bed.responses) CHECK(bed.await(response) == kSuccess);
  CHECK(bed.server.counters().messages_delayed > 0);
  CHECK(bed.server.counters().messages_evicted == 0);
}

TEST_CASE("a peer cannot keep the budget by repeating an offer") {
  BodiesBed bed({.server = kBudgetOfOne}, /*has_direct_transfers=*/true);
  const Session session = bed.open();
  RawPeer peer(bed, bed.server);
  peer.connect();
  Buffer source(20'000);
  bed.fabric.exposed[77] = {{source, std::nullopt}};
  const wire::CallKey key = wire::make_key(0, 1);
  const wire::FragmentHeader head{.shape = {100'000, 2, wire::kOffersDirect},
                                  .request = wire::RequestHeader(kSink)};
  peer.send(
      {{{.type = wire::FrameType::kRequestFragment, .key = key}, joined(encode(head), Buffer(2))}});
  const Frame offer{{.type = wire::FrameType::kRequestOffer, .key = key},
                    joined(encode(wire::DirectHeader{0, 20'000}), encode(FakeFabric::Offer{77}))};
  peer.send({offer});
  const auto& waiting = bed.send(session, kSink, 100'000);
  for (int count = 0; count < 30; ++count) {
    peer.send({offer});
    peer.idle_for(10ms);
  }
  CHECK(waiting.has_value());
  CHECK(bed.server.counters().messages_evicted == 1);
}

}  // namespace
}  // namespace rpc::test::behaviour
