// The order in which a session sends the messages that compete for it.
#include <vector>

#include "tests/behaviour/load.h"

namespace rpc::test::behaviour {
namespace {

/// Starts a call whose request, or else whose response, has this size.
const Call& start_transfer(Testbed& bed, const Session& session, bool is_request,
                           std::size_t size) {
  return is_request ? bed.start(session, kSink, Buffer(size))
                    : bed.start(session, kDownload, download(size));
}

/// Replaces each of its calls as it ends, so that some are always waiting to be sent.
void keep_calling(const Session& session, MethodId method, const Buffer& payload) {
  must(session.call(method, payload, {}, [&session, method, &payload](const Response& response) {
    if (response.ok() && session.status().ok()) keep_calling(session, method, payload);
  }));
}

TEST_CASE("a session's long messages finish one after another, and not together") {
  constexpr int kMessages = 4;
  const bool is_request = GENERATE(true, false);
  Testbed bed;
  const Session session = bed.open();
  std::vector<const Call*> calls(kMessages);
  for (const Call*& call : calls) call = &start_transfer(bed, session, is_request, 2'000'000);
  REQUIRE(bed.finish_all() == 0);
  const Duration share = calls.back()->took / kMessages;
  for (int index = 0; index < kMessages; ++index) {
    CHECK(std::chrono::abs(calls[index]->took - (index + 1) * share) < share / 4);
  }
}

TEST_CASE("a message of a few packets does not wait for one of many megabytes") {
  const bool is_request = GENERATE(true, false);
  Testbed bed;
  const Session session = bed.open();
  const Call& huge = start_transfer(bed, session, is_request, 8'000'000);
  bed.network.run_for(GENERATE(0us, 500us));
  const Call& modest = start_transfer(bed, session, is_request, 10'000);
  CHECK(bed.finish(modest) == kSuccess);
  CHECK(modest.took < 200us);
  CHECK(bed.finish(huge) == kSuccess);
  CHECK(huge.took > 2ms);
}

TEST_CASE("a shorter message passes a longer one, which a stream of them does not starve") {
  const Buffer shorter(256 << 10);
  Testbed bed;
  const Session session = bed.open();
  const Call& longer = bed.start(session, kSink, pattern(4 << 20));
  bed.network.run_for(200us);
  // Alone, it takes 90 µs, and the longer one 1.4 ms.
  const Call& first = bed.start(session, kSink, shorter);
  CHECK(bed.finish(first) == kSuccess);
  CHECK(first.took < 300us);
  Load stream(bed, {session}, {kSink, shorter});
  stream.keep_in_flight(8);
  CHECK(bed.finish(longer) == kSuccess);
  CHECK(longer.took < 20ms);
  CHECK(stream.take_tally().successes.size() > 16);
}

TEST_CASE("a request that is queued gets the handler that its method has when its turn comes") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 1ms);
  const Session session = bed.open();
  const Call* last = nullptr;
  for (int call = 0; call < 20; ++call) last = &bed.start(session, kSpare);
  bed.run_until([&] { return bed.server.handled >= 5; });
  const std::size_t handled = bed.server.handled;
  const bool is_removed = GENERATE(true, false);
  bed.server->serve(kSpare, is_removed ? Handler() : [](Request request) { request.respond(); });
  CHECK(bed.finish(*last) == (is_removed ? not_run(Cause::kUnknownMethod) : kSuccess));
  CHECK(bed.server.handled == handled);
  bed.check_nothing_left();
}

TEST_CASE("a long message is not starved by a standing backlog of short calls") {
  const bool is_request = GENERATE(true, false);
  const Buffer payload = is_request ? Buffer(1400) : download(1400);
  Testbed bed;
  const Session session = bed.open();
  const Call& alone = start_transfer(bed, session, is_request, 1'000'000);
  REQUIRE(bed.finish(alone) == kSuccess);

  for (int count = 0; count < 500; ++count) {
    keep_calling(session, is_request ? kSink : kDownload, payload);
  }
  bed.network.run_for(500us);
  const std::size_t handled = bed.server.handled;
  const Call& crowded = start_transfer(bed, session, is_request, 1'000'000);
  bed.network.run_for(5 * alone.took);
  CHECK(crowded.completions == 1);
  CHECK(crowded.ending == kSuccess);
  CHECK(bed.server.handled - handled > 1000);
  bed.client.host->crash();
}

}  // namespace
}  // namespace rpc::test::behaviour
