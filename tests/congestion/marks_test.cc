// DCQCN over real sockets. marked_link.sh runs this where the kernel marks what goes to one port.
#include <chrono>
#include <optional>
#include <vector>

#include "librpc/rpc.h"
#include "tests/support/catch.h"

namespace rpc::test::congestion {
namespace {

TEST_CASE("dcqcn slows a udp session whose packets are marked, and no other", "[.marked]") {
  const bool is_marked = GENERATE(true, false);
  CAPTURE(is_marked);
  Endpoint server = must(
      Endpoint::create({.address = is_marked ? "udp://127.0.0.1:4001" : "udp://127.0.0.1:4002"}));
  server.serve(1, [](Request request) { request.respond(); });
  // It never recovers, so that a slow machine sees the cut too.
  Endpoint client = must(Endpoint::create(
      {.transport = "udp", .cc = "dcqcn", .settings = {{"dcqcn_rate_timer_us", "100000000"}}}));
  const Session session = client.connect(server.address());

  // The server starts to read marks after the first burst that asks for them.
  for (const std::size_t bytes : {0, 50'000}) {
    std::optional<absl::Status> status;
    REQUIRE_OK(session.call(1, std::vector<std::byte>(bytes), {.timeout = std::chrono::seconds(30)},
                            [&status](const Response& response) { status = response.status(); }));
    while (!status) {
      client.poll();
      server.poll();
    }
    REQUIRE_OK(*status);
  }
  CHECK((server.counters().marked_packets > 0) == is_marked);
  CHECK((session.stats().rate_gbps > 0) == is_marked);
  CHECK(session.stats().rate_gbps <= 50);
}

}  // namespace
}  // namespace rpc::test::congestion
