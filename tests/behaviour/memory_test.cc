// What memory_limit_bytes counts, and what is given back.
#include <thread>

#include "tests/behaviour/load.h"

namespace rpc::test::behaviour {
namespace {

const SettingTexts kSixteenMiB{{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "4MiB"}};

TEST_CASE("a long response is let go as soon as it has arrived") {
  Testbed bed;
  const Buffer response = pattern(100'000);
  int held = 0;
  bed.server->serve(kSpare, [&](Request request) {
    ++held;
    request.respond(MsgBuf::wrap(response, [&] { --held; }));
  });
  const Session session = bed.open();
  for (int call = 0; call < 20; ++call) bed.start(session, kSpare);
  CHECK(bed.finish_all() == 0);
  bed.network.run_for(100us);
  CHECK(held == 0);
}

TEST_CASE("calls from other threads count against memory_limit_bytes") {
  Testbed bed({.client = kSixteenMiB});
  const Session session = bed.open();
  const Buffer payload(1 << 20);
  std::vector<absl::Status> results;
  std::jthread([&] {
    for (int call = 0; call < 20; ++call) {
      results.push_back(session.call(kSink, payload, {}, [](const Response&) {}).status());
    }
  }).join();
  CHECK(results[11].ok());
  CHECK_THAT(message_of(results[12]), has_text("memory_limit_bytes"));
  bed.network.run_for(100ms);
  CHECK(bed.server.handled == 12);
  CHECK(bed.echoes(session, 4 << 20));
}

TEST_CASE("a handler can allocate its response when requests have taken all that they may") {
  Testbed bed({.server = kSixteenMiB});
  std::vector<MsgBuf> requests(12);
  for (MsgBuf& request : requests) request = must(bed.server->allocate(1 << 20));
  CHECK(cause_of(bed.server->allocate(1 << 20).status()) == Cause::kOverloaded);
  bed.server->serve(kSpare,
                    [&](Request request) { request.respond(must(bed.server->allocate(2 << 20))); });
  CHECK(bed.call(bed.open(), kSpare) == kSuccess);
}

TEST_CASE("the memory of one large echo is given back") {
  Testbed bed({.network = {.mtu = 9000}});
  const Session session = bed.open();
  CHECK(bed.echoes(session, 24 << 20));
  CHECK(bed.server.counters().pool_bytes >= 24 << 20);
  Load trickle(bed, {session}, {kEcho});
  trickle.call_every(10ms);
  bed.network.run_for(3s);
  CHECK(bed.server.counters().pool_bytes <= 16 << 20);
  CHECK(bed.client.counters().pool_bytes <= 16 << 20);
}

TEST_CASE("a buffer wastes at most a quarter of its size") {
  const std::size_t size = GENERATE(1 << 16, 1 << 20, 2 << 20, 5 << 20, 32 << 20) + 64;
  Testbed bed;
  std::vector<MsgBuf> buffers(64 * (std::size_t{4} << 20) / size);
  for (MsgBuf& buffer : buffers) buffer = must(bed.client->allocate(size));
  CHECK(bed.client.counters().pool_bytes <= buffers.size() * size * 5 / 4);
}

}  // namespace
}  // namespace rpc::test::behaviour
