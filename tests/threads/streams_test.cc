// Streams and bodies that are used from several threads.
#include <array>
#include <atomic>
#include <optional>

#include "tests/support/pattern.h"
#include "tests/threads/fixture.h"

namespace rpc::test::threads {
namespace {

void echo_stream(Request request) {
  const Stream stream = request.stream().value();
  while (const std::optional<Bytes> message = stream.read_and_wait()) {
    if (!stream.write_and_wait(*message).ok()) break;
  }
  request.respond(as_bytes("done"));
}

/// Whether what three threads write comes back, with the messages of each in order.
bool echoes_three_writers(const ClientStream& stream) {
  constexpr std::size_t kMessages = 300;
  std::array<std::size_t, 3> counts{};
  const std::jthread writers([&stream] {
    std::array<std::jthread, 3> threads;
    for (std::size_t writer = 0; writer < 3; ++writer) {
      // A message's size says who wrote it.
      threads[writer] = std::jthread([&stream, size = 1000 + writer] {
        for (std::size_t number = 0; number < kMessages; ++number)
          stream.write_and_wait(pattern(size, number)).IgnoreError();
      });
    }
    for (std::jthread& thread : threads) thread.join();
    stream.close_writes();
  });
  while (const std::optional<Bytes> message = stream.read_and_wait()) {
    std::size_t& count = counts.at(message->size() - 1000);
    if (is_pattern(*message, count)) ++count;
  }
  return outcome_of(stream.finish_and_wait()) == "done" &&
         counts == std::array{kMessages, kMessages, kMessages};
}

TEST_CASE("one thread reads a stream while others write, with or without a thread for its loop") {
  Pair pair;
  pair.server.serve_on_workers(kWork, echo_stream);
  const LoopThread server(pair.server);
  std::optional<LoopThread> client;
  if (GENERATE(true, false)) client.emplace(pair.client);
  CHECK(echoes_three_writers(must(pair.session.open_stream(kWork, {}, kPatient))));
}

TEST_CASE("a blocking write on the endpoint's own thread sends its message") {
  Pair pair;
  std::atomic<int> reads = 0;
  pair.server.serve_on_workers(kWork, [&](Request request) {
    const Stream stream = request.stream().value();
    while (stream.read_and_wait()) ++reads;
    request.respond();
  });
  const LoopThread server(pair.server);
  const ClientStream stream = must(pair.session.open_stream(kWork, {}, kPatient));
  // Once one message has arrived, the stream has the credit for the next.
  REQUIRE(stream.write(as_bytes("first")).ok());
  REQUIRE(eventually([&] { return pair.client.poll(), reads == 1; }));
  REQUIRE(stream.write_and_wait(as_bytes("second")).ok());
  CHECK(eventually([&] { return reads == 2; }));
  CHECK(stream.finish_and_wait().ok());
}

TEST_CASE("a slow blocking reader on the endpoint's own thread keeps its endpoint polled") {
  Pair pair;
  pair.server.serve(kWork, [](Request request) {
    for (int count = 0; count < 10; ++count)
      request.stream()->write(as_bytes("entry")).IgnoreError();
    request.respond();
  });
  const LoopThread server(pair.server);
  const ClientStream stream = must(pair.session.open_stream(kWork, {}, kPatient));
  REQUIRE(stream.read_and_wait());
  // The messages came in one packet, so the next read need not wait.
  const std::uint64_t polls = pair.client.counters().polls;
  const Time read_at = pair.client.now();
  REQUIRE(eventually([&] { return pair.client.now() > read_at + 2ms; }));
  CHECK(stream.read_and_wait());
  CHECK(pair.client.counters().polls > polls);
  CHECK(stream.finish_and_wait().ok());
}

TEST_CASE("a stream is written while other threads take over its endpoint") {
  Pair pair;
  pair.server.serve_on_workers(kWork, echo_stream);
  const LoopThread server(pair.server);
  const ClientStream stream = must(pair.session.open_stream(kWork, {}, kPatient));
  std::atomic<std::size_t> echoes = 0;
  stream.read_each([&](Bytes message) { echoes += is_pattern(message, echoes) ? 1 : 0; }, {});
  std::size_t written = 0;
  for (int round = 0; round < 20; ++round) {
    std::atomic<bool> is_adopted = false;
    const std::jthread other([&] {
      pair.client.adopt();
      pair.client.poll();
      is_adopted = true;
    });
    // Each large message is reported to the endpoint at once.
    while (!is_adopted) written += stream.write(pattern(20'000, written)).ok() ? 1 : 0;
    pair.client.adopt();
  }
  CHECK(eventually([&] { return pair.client.poll(), echoes == written; }));
  CHECK(stream.finish_and_wait().ok());
}

TEST_CASE("a blocking wait on a stream ends at the timeout that an interceptor set") {
  const ClientInterceptor shorten = [](OutgoingCall& call) {
    call.timeout = 1ms;
    return absl::OkStatus();
  };
  const Endpoint server = make_endpoint();
  Endpoint client = must(Endpoint::create({.transport = "udp", .client_interceptors = {shorten}}));
  const ClientStream stream =
      must(client.connect(server.address()).open_stream(kWork, {}, {.timeout = 1h}));
  // Nothing polls the endpoint, so only the wait itself can notice the timeout.
  auto outcome = std::async(std::launch::async, [&] { return stream.finish_and_wait().cause(); });
  const bool has_ended = outcome.wait_for(kPatience) == std::future_status::ready;
  client.poll();
  CHECK((has_ended && outcome.get() == Cause::kDeadlineExceeded));
}

TEST_CASE("a channel with a thread of its own carries streams between blocking calls") {
  Endpoint server = make_endpoint();
  server.serve_on_workers(kWork, echo_stream);
  const LoopThread loop(server);
  const Channel channel = must(Channel::create(
      {server.address()},
      {.endpoint = {.transport = "udp", .settings = {{"spin_us", "0"}, {"hugepages", "off"}}}}));
  std::atomic<int> wrong_answers = 0;
  std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) wrong_answers += ask(channel, kEcho, "hi") != "hi";
  });
  CHECK(echoes_three_writers(must(channel.open_stream(kWork, {}, kPatient))));

  // The caller borrows the endpoint whenever it can, but must never run a stream's task.
  for (int round = 0; round < 20; ++round) {
    const ClientStream stream = must(channel.open_stream(kWork, {}, kPatient));
    stream.close_writes();
    CHECK(!stream.read_and_wait());
    std::promise<std::thread::id> ran_on;
    std::future<std::thread::id> result = ran_on.get_future();
    stream.on_readable(
        [ran_on = std::move(ran_on)]() mutable { ran_on.set_value(std::this_thread::get_id()); });
    CHECK(result.get() != caller.get_id());
  }
  caller = {};
  CHECK(wrong_answers == 0);
}

TEST_CASE("a stream's task runs while another thread waits in a blocking call on its channel") {
  Endpoint server = make_endpoint();
  server.serve(kWork, [](Request request) { request.respond(); });
  constexpr MethodId kLongPoll = 100;
  std::promise<Request> arrived;
  server.serve(kLongPoll, [&](Request request) { arrived.set_value(std::move(request)); });
  const LoopThread loop(server);
  const Channel channel =
      must(Channel::create({server.address()}, {.endpoint = {.transport = "udp"}}));
  const ClientStream stream = must(channel.open_stream(kWork, {}, kPatient));
  CHECK(!stream.read_and_wait());
  std::string answer;
  std::jthread caller([&] {
    // After a few blocking calls, this thread borrows the endpoint for each.
    for (int count = 0; count < 200; ++count) ask(channel, kEcho, "hi");
    answer = ask(channel, kLongPoll, "");
  });
  stream.on_readable(
      [request = arrived.get_future().get()]() mutable { request.respond(as_bytes("seen")); });
  caller.join();
  CHECK(answer == "seen");
}

TEST_CASE("an endpoint that is destroyed wakes the readers and writers of its streams") {
  std::optional<Endpoint> server = make_endpoint();
  std::optional<Endpoint> client = make_endpoint();
  const auto read = [](const Stream& stream) {
    return stream.read_and_wait() ? Cause::kNone : cause_of(stream.status());
  };
  const auto write = [](const Stream& stream) {
    absl::Status status;
    while (status.ok()) status = stream.write_and_wait(Buffer(5000));
    return cause_of(status);
  };
  std::atomic<int> started = 0;
  std::atomic<int> woken = 0;
  server->serve_on_workers(kWork, [&](Request request) {
    ++started;
    const Stream stream = request.stream().value();
    woken += (request.payload().empty() ? read(stream) : write(stream)) == Cause::kShuttingDown;
  });
  const Session session = client->connect(server->address());
  // On the first both sides read, and on the second both write.
  const ClientStream silent = must(session.open_stream(kWork));
  const ClientStream full = must(session.open_stream(kWork, as_bytes("write")));
  auto reader = std::async(std::launch::async, read, silent);
  auto writer = std::async(std::launch::async, write, full);
  CHECK(eventually([&] {
    server->poll();
    client->poll();
    return started == 2 && !full.is_writable() && server->counters().stream_credit_waits != 0;
  }));
  if (GENERATE(true, false)) server.reset();
  client.reset();
  server.reset();
  CHECK((reader.get() == Cause::kShuttingDown && writer.get() == Cause::kShuttingDown));
  CHECK(woken == 2);
  CHECK(silent.finish_and_wait().cause() == Cause::kShuttingDown);
}

TEST_CASE("a wait on a stream keeps its timeout when nobody polls") {
  const Pair pair;
  const ClientStream stream = must(pair.session.open_stream(kWork, {}, {.timeout = 1ms}));
  const auto wait = [&] { return stream.read_and_wait(), stream.finish_and_wait().cause(); };
  CHECK(std::async(std::launch::async, wait).get() == Cause::kDeadlineExceeded);
}

TEST_CASE("threads can send one body at once, and it is released once") {
  const Buffer bytes = pattern(100'000);
  std::atomic<int> releases = 0;
  std::atomic<int> intact = 0;
  Pair pair;
  pair.server.serve_on_workers(kWork, [](Request request) {
    request.response_body() = request.body();
    request.respond();
  });
  const LoopThread server(pair.server);
  const LoopThread client(pair.client);
  const auto send = [&](const Body& body) {
    Buffer room(bytes.size());
    const Destination destination(room);
    const Response response = pair.session.call_and_wait(
        kWork, Bytes(), {.timeout = kPatience, .body = &body, .response_body = &destination});
    intact += response.ok() && same_bytes(room, bytes);
  };
  {
    const Body body(bytes, [&releases] { ++releases; });
    const std::array senders{std::jthread(send, body), std::jthread(send, body),
                             std::jthread(send, body)};
  }
  CHECK((intact == 3 && releases == 1));
}

}  // namespace
}  // namespace rpc::test::threads
