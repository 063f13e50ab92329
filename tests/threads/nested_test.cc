#include <optional>
#include <vector>

#include "tests/support/captured_log.h"
#include "tests/threads/fixture.h"

namespace rpc::test::threads {
namespace {

/// Passes `request` on to `next`, with what is left of its timeout.
void forward(const Session& next, MethodId method, Request& request) {
  const CallOptions options{.timeout = request.time_left()};
  MsgBuf payload = request.take_payload();
  next.call(method, std::move(payload), options,
            [request = std::move(request)](Response response) mutable {
              response.ok() ? request.respond(response.take_payload())
                            : request.fail(response.status());
            })
      .IgnoreError();
}

void forward_and_wait(const Session& next, MethodId method, Request& request) {
  const Response response =
      next.call_and_wait(method, request.payload(), {.timeout = request.time_left()});
  response.ok() ? request.respond(response.payload()) : request.fail(response.status());
}

}  // namespace

TEST_CASE("Handlers call another server, or their own client") {
  const bool calls_client = GENERATE(false, true);
  const std::string style = GENERATE("inline", "worker", "blocking worker");
  CAPTURE(calls_client, style);
  Endpoint backend = make_endpoint();
  Pair pair;
  const Session to_backend = pair.server.connect(backend.address());
  const auto handler = [&](Request request) {
    const Session next = calls_client ? request.session() : to_backend;
    (style == "blocking worker" ? forward_and_wait : forward)(next, kEcho, request);
  };
  style == "inline" ? pair.server.serve(kWork, handler)
                    : pair.server.serve_on_workers(kWork, handler);
  {
    const LoopThread backend_thread(backend);
    const LoopThread server(pair.server);
    const LoopThread client(pair.client);
    std::vector<std::future<Response>> calls;
    const auto text_of = [](std::size_t call) { return std::string(call * call * 100, 'n'); };
    while (calls.size() < 30) calls.push_back(start(pair.session, kWork, text_of(calls.size())));
    for (std::size_t call = 0; call < calls.size(); ++call) {
      CHECK((outcome_of(calls[call].get()) == text_of(call)));
    }
  }
  CHECK((calls_client ? pair.client : backend).counters().requests_handled == 30);
}

TEST_CASE("A worker can call its own endpoint") {
  Pair pair;
  const Session to_self = pair.server.connect(pair.server.address());
  pair.server.serve_on_workers(kWork,
                               [&](Request request) { forward_and_wait(to_self, kEcho, request); });
  const LoopThread server(pair.server);
  CHECK(ask(pair.session, kWork, "round") == "round");
}

TEST_CASE("A nested call inherits what is left of the timeout") {
  std::promise<std::optional<Duration>> seen;
  Pair pair;
  pair.client.serve(kOther, [&](Request request) {
    seen.set_value(request.time_left());
    request.respond();
  });
  pair.server.serve_on_workers(kWork, [](Request request) {
    std::this_thread::sleep_for(10ms);
    forward_and_wait(request.session(), kOther, request);
  });
  const LoopThread server(pair.server);
  REQUIRE(ask(pair.session, kWork).empty());
  const Duration left = seen.get_future().get().value_or(0s);
  CHECK(left > 0s);
  CHECK(left <= kPatience - 10ms);
}

TEST_CASE("A server keeps a client's session, and calls it later from any thread") {
  std::promise<Session> subscriber;
  Pair pair;
  pair.server.serve(kWork, [&](Request request) {
    subscriber.set_value(request.session());
    request.respond();
  });
  const LoopThread server(pair.server);
  const LoopThread client(pair.client);
  REQUIRE(ask(pair.session, kWork).empty());

  const Session to_client = subscriber.get_future().get();
  CHECK(ask(to_client, kEcho, "news") == "news");
  pair.session = {};
  REQUIRE(eventually([&] { return to_client.state() == SessionState::kClosed; }));
  CHECK(ask(to_client, kEcho) == "session_closed");
}

TEST_CASE("An inline handler cannot wait for a call") {
  const CapturedLog log;
  Pair pair;
  pair.server.serve(kWork,
                    [](Request request) { forward_and_wait(request.session(), kEcho, request); });
  const LoopThread server(pair.server);
  const Response response = pair.session.call_and_wait(kWork, Bytes(), kPatient);
  CHECK(response.cause() == Cause::kHandlerThrew);
  CHECK_THAT(log.text(), has_text("inside its own handler"));
  CHECK(pair.client.counters().requests_handled == 0);
}

}  // namespace rpc::test::threads
