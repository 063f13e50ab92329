// Each error has a status of its own, and the endpoint carries on.
#include <absl/strings/cord.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "tests/behaviour/raw_peer.h"
#include "tests/behaviour/testbed.h"
#include "tests/support/captured_log.h"

namespace rpc::test::behaviour {
namespace {

TEST_CASE("a request that gets no proper answer says why") {
  const std::size_t size = GENERATE(10, 50'000);
  Testbed bed({.server = {{"max_message_bytes", "100000"}}});
  const Session session = bed.open();
  const auto check = [&](Ending ending, absl::StatusCode code, std::string_view text) {
    const Call& call = bed.start(session, kSpare, pattern(size));
    CHECK(bed.finish(call) == ending);
    CHECK(call.status.code() == code);
    CHECK_THAT(message_of(call.status), has_text(text));
    CHECK(call.payload.empty());
    CHECK(bed.echoes(session));
  };

  check(not_run(Cause::kUnknownMethod), absl::StatusCode::kUnimplemented, "method 5");

  bed.server->serve(kSpare, [](const Request&) {});
  check(ran(Cause::kRequestDropped), absl::StatusCode::kAborted, "");

  bed.server->serve(kSpare, [](const Request&) { throw std::runtime_error("disk on fire"); });
  check(ran(Cause::kHandlerThrew), absl::StatusCode::kInternal, "");

  bed.server->serve_on_workers(kSpare, [](const Request&) { throw 7; });
  check(ran(Cause::kHandlerThrew), absl::StatusCode::kInternal, "");

  bed.server->serve(kSpare, [](Request request) { request.respond(pattern(100'001)); });
  check(ran(Cause::kMessageTooLarge), absl::StatusCode::kOutOfRange, "100001");

  bed.server->serve(kSpare, [](Request request) { request.fail(absl::NotFoundError("no key")); });
  check(ran(Cause::kApplication), absl::StatusCode::kNotFound, "no key");

  bed.server->serve(kSpare, [](Request request) {
    request.fail(absl::DataLossError("long" + std::string(100'000, '.')));
  });
  check(ran(Cause::kApplication), absl::StatusCode::kDataLoss, "long...");
  bed.check_nothing_left();
}

TEST_CASE("of two exceptions in one pass, the first is rethrown and the second is logged") {
  Testbed bed;
  const CapturedLog log;
  for (const char* text : {"first", "second"})
    REQUIRE(bed.client->post([text] { throw std::range_error(text); }).ok());
  CHECK_THROWS_WITH(bed.client->poll(), "first");
  CHECK_THAT(log.text(), has_text("second"));
}

TEST_CASE("each different exception of a coroutine that nothing awaits is logged") {
  const CapturedLog log;
  const auto throw_in_task = [](const char* text) -> Task<> {
    throw std::range_error(text);
    co_return;
  };
  for (const char* text : {"frequent", "frequent", "frequent", "rare"}) throw_in_task(text);
  CHECK_THAT(log.text(), has_text("rare") && has_text("frequent"));
  CHECK(std::ranges::count(log.text(), '\n') <= 3);
}

TEST_CASE("a handler that throws after answering does not spoil the answer") {
  Testbed bed;
  bed.server->serve(kSpare, [](Request request) {
    request.respond();
    throw std::runtime_error("afterwards");
  });
  CHECK(bed.call(bed.open(), kSpare) == kSuccess);
}

TEST_CASE("a nested call's failure is not passed off as the outer call's own") {
  Testbed bed;
  const Session session = bed.open();
  const Call& inner = bed.start(session, kSpare);
  bed.finish(inner);
  bed.server->serve(kSpare, [&](Request request) { request.fail(inner.status); });
  CHECK(bed.call(session, kSpare) == ran(Cause::kApplication));
}

TEST_CASE("a handler's status keeps its payloads, and says if one did not fit") {
  Testbed bed;
  const Session session = bed.open();
  const std::string binary("\0\1\xff", 3);
  absl::Status sent = absl::NotFoundError("no key");
  const auto attach = [&sent](absl::string_view url, absl::string_view value) {
    sent.SetPayload(url, absl::Cord(value));
  };
  bed.server->serve(kSpare, [&](Request request) { request.fail(sent); });
  const auto received = [&] {
    const Call& call = bed.start(session, kSpare);
    CHECK(bed.finish(call) == ran(Cause::kApplication));
    CHECK((call.status.GetPayload("example/detail") == absl::string_view(binary)));
    return call.status;
  };

  attach("example/detail", binary);
  attach("example/empty", "");
  CHECK(message_of(received()) == "no key");
  CHECK((received().GetPayload("example/empty") == ""));

  attach("example/big", std::string(70'000, 'x'));
  CHECK_FALSE(received().GetPayload("example/big").has_value());
  CHECK(message_of(received()) == "no key (a status payload was too large to send)");

  sent = absl::NotFoundError(std::string(5000, '.'));
  attach("example/detail", binary);
  CHECK(message_of(received()).size() > 1000);
}

TEST_CASE("an error that ends one call names its peer and its method") {
  Testbed bed({.server = {{"slots", "4"}}});
  const Session session = bed.open();
  bed.server->serve(kSpare,
                    [&](Request request) { bed.server.held.push_back(std::move(request)); });
  const auto check = [&](const Call& call, Cause cause, MethodId method) {
    CHECK(bed.finish(call).cause == cause);
    CHECK_THAT(message_of(call.status),
               has_text(session.peer() + ", method " + std::to_string(method) + ": "));
  };
  check(bed.start(session, 900, {}, {.timeout = 0s}), Cause::kDeadlineExceeded, 900);
  check(bed.start(session, 901), Cause::kUnknownMethod, 901);
  const Call& cancelled = bed.start(session, 902);
  session.cancel(cancelled.id);
  check(cancelled, Cause::kCancelled, 902);

  // Some have slots and some wait for one.
  std::vector<const Call*> calls(8);
  const auto method_of = [](std::size_t index) { return index % 2 == 0 ? kHold : kSpare; };
  for (std::size_t index = 0; index < calls.size(); ++index) {
    calls[index] = &bed.start(session, method_of(index), {}, {.timeout = 1ms});
  }
  for (std::size_t index = 0; index < calls.size(); ++index) {
    check(*calls[index], Cause::kDeadlineExceeded, method_of(index));
  }
  // Under overload, the calls of one method share a status.
  CHECK((calls[0]->status.message().data() == calls[2]->status.message().data()));
}

TEST_CASE("serving a method again replaces its handler, with one warning") {
  Testbed bed;
  const CapturedLog log;
  const auto refuse = [](Request request) { request.fail(absl::NotFoundError("")); };
  bed.server->serve(kSink, {});
  bed.server->serve(kSink, refuse);
  CHECK(log.text().empty());

  bed.server->serve(kEcho, refuse);
  const std::string warning = log.text();
  CHECK_THAT(warning, has_text("method 1 was already served"));
  bed.server->serve_on_workers(kEcho, refuse);
  CHECK(log.text() == warning);
  CHECK(bed.call(bed.open(), kEcho) == ran(Cause::kApplication));
}

TEST_CASE("an oversized request is refused, and its buffer stays with the caller") {
  Testbed bed({.server = {{"max_message_bytes", "1000"}}});
  const Session session = bed.client.connect(bed.server);
  // Until it connects, the caller does not know the peer's limit.
  CHECK(bed.call(session, kEcho, pattern(1001)) == not_run(Cause::kMessageTooLarge));

  MsgBuf message = must(bed.client->allocate(1001));
  const absl::Status refusal =
      session.call(kEcho, std::move(message), {}, [](const Response&) {}).status();
  CHECK(cause_of(refusal) == Cause::kMessageTooLarge);
  CHECK_THAT(message_of(refusal), has_text("max_message_bytes"));
  CHECK(message.size() == 1001);  // NOLINT(bugprone-use-after-move)
  CHECK(bed.echoes(session, 1000));
}

TEST_CASE("a transport that accepts nothing is blamed, and not the peer") {
  Testbed bed;
  const Session session = bed.open();
  bed.client.host->refuse_sends(true);
  const Call& call = bed.start(session, kEcho);
  const Call& connecting = bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish(call).cause == Cause::kTransportStalled);
  CHECK(bed.finish(connecting) == not_run(Cause::kTransportStalled));
  CHECK(call.took < 6s);

  bed.client.host->refuse_sends(false);
  CHECK(bed.echoes(bed.client.connect(bed.server)));
  bed.check_nothing_left();
}

TEST_CASE("an endpoint keeps receiving while its transport accepts nothing for a while") {
  Testbed bed;
  const Session session = bed.open();
  bed.server.host->refuse_sends(true);
  for (int count = 0; count < 50; ++count) {
    bed.start(session, kEcho, pattern(100));
    bed.network.run_for(10ms);
  }
  CHECK(bed.server.handled == 50);
  bed.server.host->refuse_sends(false);
  CHECK(bed.finish_all() == 0);
}

TEST_CASE("a device error reaches the calls") {
  Testbed bed;
  const Call& call = bed.start(bed.open(), kHold);
  bed.run_until_held(1);
  bed.client.host->fail_device(absl::UnavailableError("port 1 is down"));
  CHECK(bed.finish(call) == maybe_run(Cause::kTransportFailed));
  CHECK_THAT(message_of(call.status), has_text("port 1 is down"));
  CHECK(bed.echoes(bed.client.connect(bed.server)));
}

TEST_CASE("a peer of another version, or one that needs an unknown feature, is refused") {
  Testbed bed;
  const bool is_version = GENERATE(true, false);
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (&datagram.from != bed.client.host && &datagram.to != bed.client.host) return true;
    Buffer changed = joined({}, datagram.data);
    const std::size_t place = is_version ? offsetof(wire::Handshake, version)
                                         : offsetof(wire::Handshake, required_features);
    if (place < changed.size()) changed[place] = std::byte{wire::kVersion + 1};
    bed.network.inject(datagram.from, datagram.to, changed);
    return false;
  });
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish(call) ==
        not_run(is_version ? Cause::kVersionMismatch : Cause::kSettingsMismatch));
  CHECK(call.status.code() == absl::StatusCode::kFailedPrecondition);
  CHECK(call.took < 1ms);
  CHECK(bed.server.counters().open_sessions == 0);
  CHECK(bed.echoes(bed.add_node().connect(bed.server)));
}

TEST_CASE("a path that carries not even the least datagram size is a settings mismatch") {
  Testbed bed;
  const sim::Host* narrow = GENERATE(true, false) ? bed.client.host : bed.server.host;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    return &datagram.from != narrow || datagram.data.size() <= 200;
  });
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish(call) == not_run(Cause::kSettingsMismatch));
  CHECK_THAT(message_of(call.status), has_text("256 bytes"));
  bed.check_nothing_left();
  CHECK(bed.server.counters().open_sessions == 0);
}

TEST_CASE("a callback's exception leaves poll() after the pass, and loses no other call") {
  Testbed bed;
  const Session session = bed.open();
  REQUIRE_OK(
      session.call(kEcho, Bytes(), {}, [](const Response&) { throw std::range_error("x"); }));
  const Call& other = bed.start(session, kEcho);
  CHECK_THROWS_AS(bed.network.run_for(1ms), std::range_error);
  CHECK(other.completions == 1);
  CHECK(bed.echoes(session));
  bed.check_nothing_left();
}

TEST_CASE("an exception from elsewhere in the simulation cancels a blocking call") {
  Testbed bed;
  const Session session = bed.open();
  bed.network.schedule(1ms, [] { throw std::range_error("x"); });
  CHECK_THROWS_AS(session.call_and_wait(kHold, Bytes()), std::range_error);
  CHECK(bed.client.counters().calls_failed == 1);
  bed.server.held.clear();
  bed.check_nothing_left();
}

TEST_CASE("polling or blocking inside a callback is caught") {
  Testbed bed;
  const Session session = bed.open();
  bool was_called = false;
  REQUIRE_OK(session.call(kEcho, Bytes(), {}, [&](const Response&) {
    CHECK_THROWS_AS(bed.client->poll(), UsageError);
    CHECK_THROWS_AS(bed.client->shutdown(1s), UsageError);
    CHECK_THROWS_AS(session.call_and_wait(kEcho, Bytes()), UsageError);
    was_called = true;
  }));
  bed.run_until([&] { return was_called; });
  CHECK(bed.echoes(session));
  CHECK(bed.server.handled == 2);
}

}  // namespace
}  // namespace rpc::test::behaviour
