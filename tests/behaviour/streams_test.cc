// Streams: their order, their ends, their forms and their back-pressure.
#include <functional>

#include "librpc/typed_stream.h"
#include "tests/behaviour/raw_peer.h"
#include "tests/behaviour/streams_bed.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

/// Writes back what it reads, and answers with the stream's status.
Task<> echo_messages(Request request) {
  const Stream stream = request.stream().value();
  while (const std::optional<Bytes> message = co_await async_read(stream)) {
    if (!(co_await async_write(stream, *message)).ok()) break;
  }
  stream.status().ok() ? request.respond(request.payload()) : request.fail(stream.status());
}

void echo_messages_blocking(Request request) {
  const Stream stream = request.stream().value();
  while (const std::optional<Bytes> message = stream.read_and_wait()) {
    if (!stream.write_and_wait(*message).ok()) break;
  }
  request.respond(request.payload());
}

TEST_CASE("messages of any size arrive once and in order, and then the answer") {
  const auto [security, loss] =
      GENERATE(std::pair("auto", 0.0), std::pair("auto", 0.1), std::pair("psk", 0.1));
  const SettingTexts settings = shared_credentials(security);
  Testbed bed({settings, settings});
  GENERATE(true, false) ? bed.server->serve(kSpare, echo_messages)
                        : bed.server->serve_on_workers(kSpare, echo_messages_blocking);
  const Session session = bed.open();
  bed.network.set_faults({.loss = loss, .duplication = loss, .reordering = 2 * loss});
  std::vector<std::size_t> sizes{0, 0, 1, 1415, 1416, 1417, 16'380, 16'381, 0, 1'200'000, 3, 0};
  sizes.insert(sizes.end(), 300, 40);
  // The request takes several packets.
  const ClientStream stream = must(session.open_stream(kSpare, pattern(3000)));
  std::size_t matched = 0;
  std::optional<absl::Status> end;
  stream.read_each(
      [&](Bytes message) { matched += same_bytes(message, pattern(sizes.at(matched), matched)); },
      [&](const absl::Status& status) { end = status; });
  std::size_t written = 0;
  std::function<void()> write_more = [&] {
    while (written < sizes.size() && stream.write(pattern(sizes[written], written)).ok()) ++written;
    written < sizes.size() ? stream.on_writable(write_more) : stream.close_writes();
  };
  write_more();
  bed.run_until([&] { return end.has_value(); });
  CHECK((end->ok() && matched == sizes.size()));
  CHECK(is_pattern(stream.finish_and_wait().payload().first(3000), 0));
  CHECK_THROWS_AS(stream.finish({}), UsageError);
  bed.check_nothing_left();
}

TEST_CASE("a handler can write after a half-close, and its error follows its messages") {
  Testbed bed;
  HeldStream held(bed, bed.open());
  write_numbered(held.client, 10, 3);
  held.client.close_writes();
  CHECK(absl::IsFailedPrecondition(held.client.write({})));
  CHECK(read_numbered(held.server) == 3);
  CHECK(held.server.status().ok());

  bed.lose_next(wire::FrameType::kCalleeData, 2);
  write_numbered(held.server, 1000, 5);
  held.request.fail(absl::NotFoundError("no more"));
  CHECK(!held.server.write({}).ok());
  // The answer has been given, though it has not left.
  held.server.cancel();
  CHECK(read_numbered(held.client) == 5);
  CHECK(absl::IsNotFound(held.client.status()));
  CHECK(ending_of(held.client.finish_and_wait()) == ran(Cause::kApplication));
  bed.check_nothing_left();
}

TEST_CASE("each side learns why a stream ended, after the messages that had arrived") {
  struct Case {
    const char* name;
    void (*end)(Testbed&, HeldStream&);
    Cause at_server;
    Cause at_client;
  };
  const Case cases[] = {
      {"deadline", [](Testbed&, HeldStream&) {}, Cause::kDeadlineExceeded,
       Cause::kDeadlineExceeded},
      {"silence", [](Testbed& bed, HeldStream&) { bed.network.set_faults({.loss = 1}); },
       Cause::kPeerSilent, Cause::kPeerSilent},
      {"shutdown", [](Testbed& bed, HeldStream&) { CHECK(!bed.server->shutdown(10ms).ok()); },
       Cause::kShuttingDown, Cause::kShuttingDown},
      {"destruction", [](Testbed& bed, HeldStream&) { bed.client.host->stop(); },
       Cause::kShuttingDown, Cause::kShuttingDown}};
  for (const Case& each : cases) {
    INFO(each.name);
    Testbed bed({.server = {{"peer_timeout_ms", "100"}}, .client = {{"peer_timeout_ms", "100"}}});
    HeldStream held(bed, bed.open(), {.timeout = 1s});
    CHECK(!held.server.try_read());
    write_numbered(held.client, 10, 2);
    write_numbered(held.server, 10, 3);
    bed.network.run_for(1ms);
    each.end(bed, held);
    bed.network.run_for(2s);
    CHECK((read_numbered(held.server) == 2 && read_numbered(held.client) == 3));
    CHECK(cause_of(held.server.status()) == each.at_server);
    CHECK(cause_of(held.client.write({})) == each.at_client);
    CHECK(ending_of(held.client.finish_and_wait()) == maybe_run(each.at_client));
    held.request.respond();
    bed.check_nothing_left();
  }
}

TEST_CASE("a client that cancels, or drops its stream, never looks as if it had finished") {
  Testbed bed;
  HeldStream held(bed, bed.open());
  CHECK(!held.server.try_read());
  write_numbered(held.server, 10, 3);
  bed.network.run_for(1ms);
  if (GENERATE(true, false)) {
    held.client.cancel();
    CHECK((held.client.is_at_end() && !held.client.try_read()));
    CHECK(held.client.finish_and_wait().cause() == Cause::kCancelled);
  } else {
    const ClientStream dropped = std::move(held.client);
  }
  CHECK(read_numbered(held.server) == 0);
  CHECK(cause_of(held.server.status()) == Cause::kCancelled);
  CHECK(held.request.abandoned());
}

TEST_CASE("a stream that is cancelled after its response did not fit ends as cancelled") {
  Testbed bed;
  Buffer room(1);
  const Destination destination(room);
  HeldStream held(bed, bed.open(), {.response_body = &destination});
  const Buffer answer = pattern(100);
  held.request.response_body() = Body(answer);
  held.request.respond();
  bed.network.run_for(1ms);
  REQUIRE(cause_of(held.client.status()) == Cause::kMessageTooLarge);
  held.client.cancel();
  CHECK(held.client.finish_and_wait().cause() == Cause::kCancelled);
}

TEST_CASE("a server's reason to cancel replaces its answer, and is the application's own") {
  Testbed bed;
  HeldStream held(bed, bed.open());
  write_numbered(held.server, 10, 3);
  // The cause of another call's failure must not pass for this one's.
  const absl::Status nested = Session().status();
  held.server.cancel(nested);
  CHECK(held.server.is_at_end());
  held.request.respond();
  CHECK(read_numbered(held.client) == 3);
  CHECK(held.client.status().code() == nested.code());
  CHECK(ending_of(held.client.finish_and_wait()) == ran(Cause::kApplication));
}

TEST_CASE("finish discards what is unread, so a handler that is still writing can answer") {
  Testbed bed;
  bed.server->serve_on_workers(kSpare, [](Request request) {
    const Stream stream = request.stream().value();
    for (int count = 0; count < 100; ++count) stream.write_and_wait(Buffer(10'000)).IgnoreError();
    request.respond();
    stream.cancel();
  });
  std::optional<Ending> ending;
  must(bed.open().open_stream(kSpare)).finish([&](const Response& response) {
    ending = ending_of(response);
  });
  bed.run_until([&] { return ending.has_value(); });
  CHECK(ending == kSuccess);
}

TEST_CASE("a message over either side's limit fails") {
  Testbed bed({.server = {{"max_message_bytes", "1000"}}});
  bed.server->serve(kSpare, echo_messages);
  const Session session = bed.open();
  CHECK(cause_of(HeldStream(bed, session).server.write(Buffer(1001))) == Cause::kMessageTooLarge);
  const ClientStream stream = must(session.open_stream(kSpare));
  CHECK(stream.write(Buffer(1001)).ok());
  CHECK(stream.finish_and_wait().cause() == Cause::kMessageTooLarge);
}

constexpr StreamMethod<int, int, long, long> kRunningSum{kSpare};

Task<long> sum_messages(int start, ServerStreamOf<decltype(kRunningSum)> stream) {
  long sum = start;
  while (const std::optional<int> number = co_await stream.async_read()) {
    sum += *number;
    if (!(co_await stream.async_write(sum)).ok()) break;
  }
  co_return sum;
}

Task<long> ask_for_sums(ClientStreamOf<decltype(kRunningSum)> stream) {
  long total = 0;
  for (int number = 1; number <= 3; ++number) {
    if (!(co_await stream.async_write(number)).ok()) break;
    total += (co_await stream.async_read()).value_or(0);
  }
  const Reply<long> reply = co_await stream.async_finish();
  co_return 1000 * reply.value_or(0) + total;
}

TEST_CASE("a typed stream carries its four types, and fails on any other") {
  Testbed bed;
  serve(*bed.server.host->endpoint(), kRunningSum, sum_messages);
  const Session session = bed.open();
  CHECK(run_task(*bed.client.host->endpoint(),
                 ask_for_sums(must(open_stream(session, kRunningSum, 10)))) == 16'040);

  const auto stream = must(open_stream(session, kRunningSum, 10));
  CHECK((stream.write_and_wait(5).ok() && stream.read_and_wait() == 15));
  CHECK(stream.untyped().write(as_bytes("x")).ok());
  CHECK(absl::IsDataLoss(stream.finish_and_wait().status()));
  CHECK(bed.call(session, kSpare, encode(1)) == not_run(Cause::kRejected));
}

TEST_CASE("small messages share packets") {
  Testbed bed;
  HeldStream held(bed, bed.open());
  const std::uint64_t before = bed.server.counters().packets_sent;
  CHECK(write_numbered(held.server, 32, 400) == 400);
  held.request.respond();
  CHECK(read_numbered(held.client) == 400);
  CHECK(bed.server.counters().packets_sent - before < 20);
}

TEST_CASE("a slow reader holds a bounded amount, and delays no other call or stream") {
  const SettingTexts settings{{"stream_window_bytes", "65536"}};
  Testbed bed({settings, settings});
  bed.server->serve(kSpare, echo_messages);
  const Session session = bed.open();
  const HeldStream held(bed, session);
  const bool is_upload = GENERATE(true, false);
  const Stream& writer = is_upload ? held.client : held.server;
  const Stream& reader = is_upload ? held.server : held.client;
  std::size_t written = 0;
  std::size_t read = 0;
  // The windows grow while it reads, and then it stops.
  for (int round = 0; round < 200; ++round) {
    written += write_numbered(writer, 996, 1000, written);
    while (round < 100 && reader.try_read()) ++read;
    if (round == 100) read += reader.try_read().has_value();
    bed.network.run_for(20us);
  }
  CHECK(read > 1000);
  CHECK(written - read <= 3 * 66);
  CHECK((!writer.is_writable() && cause_of(writer.write({})) == Cause::kOverloaded));
  CHECK((is_upload ? bed.client : bed.server).counters().stream_credit_waits > 0);

  const Time start = bed.network.now();
  const ClientStream other = must(session.open_stream(kSpare));
  write_numbered(other, 10, 5);
  other.close_writes();
  CHECK((read_numbered(other) == 5 && bed.echoes(session)));
  CHECK(bed.network.now() - start < 100us);
}

TEST_CASE("a wait for credit counts once, even if it begins exactly between two messages") {
  Testbed bed;
  const HeldStream held(bed, bed.open());
  const std::size_t size = GENERATE(4, 60, 1000, 1020);
  for (int round = 0; round < 10; ++round) {
    write_numbered(held.server, size, 10'000);
    bed.network.run_for(1ms);
  }
  CHECK(bed.server.counters().stream_credit_waits == 1);
}

TEST_CASE("small and large messages keep their order, when several of each wait to be sent") {
  const SettingTexts settings{{"stream_window_bytes", "16MiB"}};
  Testbed bed({settings, settings});
  const HeldStream held(bed, bed.open());
  std::size_t in_order = 0;
  held.server.read_each([&](Bytes message) { in_order += is_pattern(message, in_order) ? 1 : 0; },
                        {});
  constexpr std::size_t kMessages = 31;
  for (std::size_t number = 0; number < kMessages; ++number) {
    const Buffer message = pattern(number % 3 == 1 ? 10 : (1 << 20) + 1, number);
    bed.network.run_until([&] { return held.client.is_writable(); });
    REQUIRE(held.client.write(message).ok());
  }
  held.client.close_writes();
  bed.network.run_for(100ms);
  CHECK((in_order == kMessages && held.server.is_at_end() && held.server.status().ok()));
}

TEST_CASE("a lone stream of the largest messages fits the least memory that a server may have") {
  Testbed bed({.server = {{"memory_limit_bytes", "4MiB"},
                          {"max_message_bytes", "1MiB"},
                          {"receive_budget_bytes", "1MiB"}}});
  const HeldStream held(bed, bed.open());
  std::size_t read = 0;
  held.client.read_each([&](Bytes) { ++read; }, {});
  for (int count = 0; count < 4; ++count) {
    bed.network.run_until([&] { return held.server.is_writable(); });
    CHECK(held.server.write(Buffer(1 << 20)).ok());
  }
  bed.network.run_for(10ms);
  CHECK(read == 4);
}

TEST_CASE(
    "answers that wait for slow readers stay within a share, and free it when they are read") {
  Testbed bed({.server = {{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "1MiB"}}});
  const Session session = bed.open();
  const Session other = bed.open(bed.add_node());
  const HeldStream watch(bed, other);
  const bool is_body = GENERATE(false, true);
  const Buffer answer(1 << 20);
  std::vector<std::size_t> answered_by_round;
  for (int round = 0; round < 2; ++round) {
    std::deque<HeldStream> streams;
    for (int count = 0; count < 30; ++count) streams.emplace_back(bed, session);
    for (HeldStream& held : streams) {
      write_numbered(held.server, 20'000, 1);
      if (is_body) held.request.response_body() = Body(answer);
      held.request.respond(is_body ? Bytes() : Bytes(answer));
    }
    CHECK(bed.call(other, kEcho, pattern(100'000), {.timeout = 1s}) == kSuccess);
    std::size_t& answered = answered_by_round.emplace_back();
    for (const HeldStream& held : streams) {
      CHECK(read_numbered(held.client) == 1);
      const Response response = held.client.finish_and_wait();
      answered += response.ok() ? 1 : 0;
      CHECK((response.ok() ||
             ending_of(response) == Ending{Cause::kOverloaded, Execution::kExecuted}));
    }
    bed.network.run_for(1ms);
  }
  CHECK((answered_by_round[0] >= 4 && answered_by_round[0] <= 12));
  CHECK(answered_by_round[1] == answered_by_round[0]);
}

TEST_CASE("an error that waits for a slow reader is not charged for a body that it will not send") {
  Testbed bed({.server = {{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "1MiB"}}});
  const Session session = bed.open();
  const Buffer body(1 << 20);
  std::deque<HeldStream> streams;
  for (int count = 0; count < 30; ++count) {
    HeldStream& held = streams.emplace_back(bed, session);
    write_numbered(held.server, 20'000, 1);
    held.request.response_body() = Body(body);
    held.request.fail(absl::NotFoundError("gone"));
  }
  for (const HeldStream& held : streams)
    CHECK(absl::IsNotFound(held.client.finish_and_wait().status()));
}

TEST_CASE("a call waits behind little of what a busy stream has to send") {
  const SettingTexts settings{{"stream_window_bytes", "4MiB"}};
  Testbed bed({settings, settings, {.link_gbps = 1}});
  const Session session = bed.open();
  const HeldStream held(bed, session);
  held.server.read_each({}, {});
  CHECK(held.client.write(Buffer(4 << 20)).ok());
  bed.network.run_for(10ms);
  const Call& call = bed.start(session, kEcho);
  bed.finish(call);
  // The link takes 34 ms for the message, and 1.5 ms for what the NIC's queue holds.
  CHECK((call.took > 100us && call.took < 3ms));
}

TEST_CASE("an answer that waits for a slow reader leaves its method's turn to the next") {
  Testbed bed;
  const auto write_and_answer = [](Request request) {
    if (request.stream()) write_numbered(*request.stream(), 100'000, 1);
    request.respond();
  };
  bed.server->serve(kSpare, write_and_answer, {.max_concurrency = 1});
  const Session session = bed.open();
  const ClientStream slow = must(session.open_stream(kSpare));
  CHECK(bed.call(session, kSpare, {}, {.timeout = 1s}) == kSuccess);
  CHECK(read_numbered(slow) == 1);
}

TEST_CASE("what a peer's streams hold counts against its share of memory") {
  Testbed bed({.server = {{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "4MiB"}}});
  const bool is_upload = GENERATE(true, false);
  const Buffer message(4 << 20);
  bed.server->serve(kSpare, [&](Request request) {
    const Stream stream = request.stream().value();
    is_upload ? stream.read_each({}, {}) : stream.write(message).IgnoreError();
    bed.server.held.push_back(std::move(request));
  });
  const Session honest = bed.open();
  RawPeer peer(bed, bed.server);
  peer.connect();
  // It starts a large message on each stream, or is sent one, and then does nothing.
  for (std::uint16_t slot = 0; slot < 10; ++slot) {
    const wire::CallKey key = wire::make_key(slot, 1);
    peer.send({{{.type = wire::FrameType::kRequestWithMetadata, .key = key},
                joined(encode(wire::RequestHeader(kSpare)),
                       encode(wire::MetadataHeader{.flags = wire::kOpensStream}))}});
    if (!is_upload) continue;
    peer.send({{{.type = wire::FrameType::kCallerData, .key = key},
                joined(encode(wire::StreamOffset()), encode(wire::StreamMessageSize{4 << 20}))}});
  }
  const auto is_open = [](const Request& request) { return request.stream()->status().ok(); };
  const auto open_streams = std::ranges::count_if(bed.server.held, is_open);
  CHECK((open_streams >= 1 && open_streams <= 3));
  CHECK(bed.echoes(honest, 1 << 20));
  // A stream that has ended for overload must not look as if it were only full.
  if (!is_upload) return;
  const Stream ended = bed.server.held.back().stream().value();
  CHECK(cause_of(ended.status()) == Cause::kOverloaded);
  CHECK(absl::IsFailedPrecondition(ended.write({})));
}

TEST_CASE(
    "large messages that wait for a reader, or that a handler has read, stay within a share") {
  Testbed bed({.server = {{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "4MiB"}}});
  const Session session = bed.open();
  const Session other = bed.open(bed.add_node());
  const HeldStream watch(bed, other);
  std::deque<HeldStream> streams;
  for (int count = 0; count < 10; ++count) streams.emplace_back(bed, session);
  const bool is_upload = GENERATE(true, false);
  const Buffer message(4 << 20);
  for (const HeldStream& held : streams) {
    const absl::Status written = (is_upload ? held.client : held.server).write(message);
    if (is_upload) held.server.read_and_wait();
    CHECK((is_upload || written.ok() == held.server.status().ok()));
  }
  const auto is_open = [](const HeldStream& held) { return held.server.status().ok(); };
  const auto open_streams = std::ranges::count_if(streams, is_open);
  CHECK((open_streams >= 1 && open_streams <= 3));
  CHECK(bed.call(other, kEcho, pattern(2048), {.timeout = 1s}) == kSuccess);

  // A call whose message was dropped fails without waiting for its handler.
  HeldStream& last = streams.back();
  if (is_upload) last.request.respond();
  bed.network.run_for(1ms);
  CHECK(cause_of(last.client.status()) == Cause::kOverloaded);
  CHECK(!last.client.read_and_wait());
}

TEST_CASE("streams of small messages are not failed when their peer's share is full") {
  Testbed bed({.server = {{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "4MiB"}}});
  bed.server->serve(kSpare,
                    [&](Request request) { bed.server.held.push_back(std::move(request)); });
  const Session session = bed.open();
  std::vector<ClientStream> streams;
  while (streams.size() < 300) streams.push_back(must(session.open_stream(kSpare)));
  bed.network.run_for(10ms);
  REQUIRE(bed.server.held.size() < streams.size());
  for (int round = 0; round < 3; ++round) {
    for (const Request& request : bed.server.held) write_numbered(*request.stream(), 100, 1000);
    bed.network.run_for(10ms);
  }
  for (Request& request : std::exchange(bed.server.held, {})) request.respond();
  bed.network.run_for(10ms);
  CHECK(std::ranges::all_of(streams, [](const Stream& each) { return each.status().ok(); }));
}

TEST_CASE("a trickle leaves a stream's window small, however long it lasts") {
  Testbed bed;
  const HeldStream held(bed, bed.open());
  held.client.read_each({}, {});
  for (int second = 0; second < 200; ++second) {
    REQUIRE(write_numbered(held.server, 1000, 1) == 1);
    bed.network.run_for(1s);
  }
  CHECK(write_numbered(held.server, 1020, 1000) == 16);
}

TEST_CASE("a reader of a stream that is being finished gets the call's status, when it ends") {
  Testbed bed;
  HeldStream held(bed, bed.open());
  std::optional<absl::Status> end;
  held.client.read_each({}, [&end](const absl::Status& status) { end = status; });
  held.client.finish({});
  bed.network.run_for(1ms);
  CHECK(!end);
  held.request.fail(absl::NotFoundError(""));
  bed.network.run_for(1ms);
  CHECK(absl::IsNotFound(end.value()));
}

TEST_CASE("a handler that never reads can still see the half-close") {
  Testbed bed;
  const HeldStream held(bed, bed.open());
  held.client.close_writes();
  CHECK(!held.server.is_at_end());
  bed.network.run_for(1ms);
  CHECK(held.server.is_at_end());
}

TEST_CASE("a caller that leaves does not stop a handler whose answer waits for delivery") {
  Testbed bed;
  HeldStream held(bed, bed.open());
  const std::stop_token token = held.request.stop_token();
  write_numbered(held.server, 100'000, 1);
  held.request.respond();
  held.client.cancel();
  bed.network.run_for(1ms);
  CHECK(bed.server.counters().pending_requests == 0);
  CHECK(!token.stop_requested());
}

}  // namespace
}  // namespace rpc::test::behaviour
