// What an endpoint allows when it is told nothing. tests/process has the cases with another host.
#include <stdexcept>

#include "tests/behaviour/testbed.h"
#include "tests/support/captured_log.h"

namespace rpc::test::behaviour {
namespace {

std::string fact_of(const Endpoint& endpoint, std::string_view name) {
  const std::vector<Fact> facts = endpoint.facts();
  return to_string(std::ranges::find(facts, name, &Fact::name)->value);
}

Response call_between(Endpoint& caller, const Session& session, Endpoint& callee) {
  std::optional<Response> result;
  REQUIRE_OK(session.call(kEcho, {}, {}, [&](Response response) { result = std::move(response); }));
  while (!result) {
    caller.poll();
    callee.poll();
  }
  return *std::move(result);
}

TEST_CASE("an endpoint with no address is only a client, until it is asked for its address") {
  Endpoint server =
      must(Endpoint::create({.address = "udp://127.0.0.1:0", .read_environment = false}));
  Endpoint client = must(Endpoint::create({.transport = "udp", .read_environment = false}));
  Session back;
  server.serve(kEcho, [&](Request request) {
    back = request.session();
    request.respond();
  });
  client.serve(kEcho, [](Request request) { request.respond(); });
  const Session session = client.connect(fact_of(server, "address"));
  REQUIRE(call_between(client, session, server).ok());
  CHECK(call_between(server, back, client).ok());

  const Response refused = call_between(server, server.connect(back.peer()), client);
  CHECK(refused.cause() == Cause::kPeerUnreachable);
  CHECK_THAT(message_of(refused.status()), has_text("accepts no sessions"));
  CHECK(client.counters().requests_handled == 1);

  CHECK(call_between(server, server.connect(client.address()), client).ok());
  CHECK(fact_of(client, "security") == "this_host_only");
}

TEST_CASE("the text of a handler's exception goes to the log, and not to the caller") {
  Testbed bed;
  const CapturedLog log;
  bed.server->serve(kSpare, [](const Request&) { throw std::runtime_error("table users_pii"); });
  const Call& call = bed.start(bed.open(), kSpare);
  CHECK(bed.finish(call) == ran(Cause::kHandlerThrew));
  CHECK_THAT(message_of(call.status), !has_text("users_pii"));
  CHECK_THAT(log.text(), has_text("users_pii"));
}

}  // namespace
}  // namespace rpc::test::behaviour
