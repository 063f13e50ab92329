// Whole endpoints on the double.
#include "librpc/rpc.h"
#include "tests/transports/verbs/rig.h"

namespace rpc::verbs_test {
namespace {

constexpr MethodId kEcho = 1;

class Endpoints : public Rig {
 protected:
  Endpoints() {
    server.serve(kEcho, [](Request request) { request.respond(request.payload()); });
  }

  static Endpoint create(const char* device) {
    return must(Endpoint::create({.address = "roce://127.0.0.1:0",
                                  .device = device,
                                  .security = "none",
                                  .settings = {{"packing", "off"}},
                                  .read_environment = false}));
  }

  void run_until(const std::function<bool()>& done) {
    REQUIRE(test::eventually([&] {
      client.poll();
      server.poll();
      return done();
    }));
  }

  /// The status of one call, during which `meanwhile` runs.
  absl::Status call(const Session& session, const std::function<void()>& meanwhile = [] {}) {
    std::optional<absl::Status> status;
    REQUIRE_OK(session.call(kEcho, as_bytes("ping"), {},
                            [&](const Response& response) { status = response.status(); }));
    meanwhile();
    run_until([&] { return status.has_value(); });
    return *status;
  }

  Endpoint client = create("a");
  Endpoint server = create("b");
};

TEST_CASE_METHOD(Endpoints, "16 unpacked calls take at most one doorbell and one send completion") {
  const Session session = client.connect(server.address());
  REQUIRE_OK(call(session));
  const fake::Counts before = fake::counts();
  constexpr std::uint64_t kCalls = 6400;
  const Buffer payload = pattern(32, 1);
  std::uint64_t started = 0;
  std::uint64_t succeeded = 0;
  run_until([&] {
    for (; started < std::min(kCalls, succeeded + 64); ++started) {
      must(session.call(kEcho, payload, {},
                        [&](const Response& response) { succeeded += response.ok(); }));
    }
    return succeeded == kCalls;
  });

  // These are the sums of both sides.
  const fake::Counts after = fake::counts();
  const auto per_16_calls = [&](std::uint64_t fake::Counts::* field) {
    return static_cast<double>(after.*field - before.*field) * 16 / kCalls;
  };
  CHECK(per_16_calls(&fake::Counts::inline_sends) >= 32);
  CHECK(per_16_calls(&fake::Counts::doorbells) <= 1);
  CHECK(per_16_calls(&fake::Counts::send_completions) <= 1);
}

TEST_CASE_METHOD(Endpoints, "a device error fails the calls with its cause, and new ones work") {
  const Session session = client.connect(server.address());
  REQUIRE_OK(call(session));
  const absl::Status status = call(session, [] { fake::fail_next_send(IBV_WC_LOC_PROT_ERR); });
  CHECK(cause_of(status) == Cause::kTransportFailed);
  CHECK_THAT(std::string(status.message()), has_text("a: a send failed: local protection error"));
  REQUIRE_OK(call(client.connect(server.address())));
}

}  // namespace
}  // namespace rpc::verbs_test
