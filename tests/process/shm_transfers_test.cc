// The direct transfers of shm between processes, which fork and die.
#include <optional>

#include "librpc/endpoint.h"
#include "tests/process/server_process.h"
#include "tests/support/bare_transport.h"
#include "tests/support/forked.h"
#include "tests/support/lent_memory.h"

namespace rpc::test::shm_transfers {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBodyBytes = 16 << 20;

Endpoint make_endpoint() {
  return Endpoint::create({.transport = "shm", .settings = {{"hugepages", "off"}}}).value();
}

TEST_CASE("a body whose sender is killed in mid-copy reaches no handler, and its place is freed") {
  LentMemory memory;
  Endpoint server = make_endpoint();
  Bytes place;
  const auto place_body = [&](const IncomingBody& body) {
    Destination destination = memory.destination(body.size);
    place = destination.pieces()[0];
    return destination;
  };
  server.serve(kHold, [](const Request&) { FAIL_CHECK("it ran"); }, {.place_body = place_body});
  std::optional<Process> sender(std::in_place, [address = server.address()] {
    const Buffer bytes(kBodyBytes);
    const Body body(bytes);
    Endpoint client = make_endpoint();
    client.connect(address).call_and_wait(kHold, Bytes(), {.body = &body});
  });
  REQUIRE(eventually([&] { return server.poll(), !place.empty() && place[0] == std::byte{0}; }));
  sender.reset();
  CHECK(server.run_until([&] { return server.counters().open_sessions == 0; }, kPatience));
  CHECK(memory.audit().empty());
}

TEST_CASE("memory that a receiver had borrowed comes back when that is killed") {
  Endpoint sender = make_endpoint();
  Session session;
  sender.on_session_event([&](const SessionEvent& event) { session = event.session; });
  std::optional<Process> receiver(std::in_place, [address = sender.address()] {
    Endpoint endpoint = make_endpoint();
    Body kept;
    endpoint.serve(kHold, [&kept](Request request) {
      kept = request.body();
      request.respond();
    });
    const Session own = endpoint.connect(address);
    endpoint.run();
  });
  REQUIRE(sender.run_until([&] { return session != Session(); }, kPatience));
  const RegisteredMemory shared = must(session.allocate_shared(4096));
  bool is_released = false;
  Body body(shared.bytes(), [&] { is_released = true; });
  REQUIRE_OK(session.call_and_wait(kHold, Bytes(), {.body = &body}).status());
  body = {};
  CHECK(!sender.run_until([&] { return is_released; }, 20ms));
  receiver.reset();
  CHECK(sender.run_until([&] { return is_released; }, kPatience));
}

TEST_CASE("a child that takes over an endpoint sends its own memory, and not its parent's") {
  Buffer bytes = pattern(200'000, 1);
  Endpoint client = make_endpoint();
  Session session;
  client.on_session_event([&](const SessionEvent& event) { session = event.session; });
  const Process server([address = client.address()] {
    Endpoint endpoint = make_endpoint();
    endpoint.serve(kEcho, [&endpoint](Request request) {
      const bool is_right =
          is_pattern(contents_of(request.body()), 2) && endpoint.counters().direct_fallbacks == 1;
      is_right ? request.respond() : request.fail(absl::DataLossError(""));
    });
    const Session own = endpoint.connect(address);
    endpoint.run();
  });
  REQUIRE(client.run_until([&] { return session != Session(); }, kPatience));
  CHECK(status_of_child([&] {
          client.adopt();
          fill_pattern(bytes, 2);
          const Body body(bytes);
          return session.call_and_wait(kEcho, Bytes(), {.body = &body}).ok();
        }) == 0);
}

}  // namespace
}  // namespace rpc::test::shm_transfers
