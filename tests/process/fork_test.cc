// What the child of a fork may do with its copy of an endpoint.
#include <poll.h>

#include <array>
#include <cstdlib>
#include <optional>
#include <thread>

#include "tests/support/forked.h"
#include "tests/threads/fixture.h"

namespace rpc::test::threads {
namespace {

SettingTexts on(const std::string& transport) {
  return {{"address", transport + "://127.0.0.1:0"}};
}

void serve_work(Endpoint& endpoint) {
  endpoint.serve_on_workers(kWork, [](Request request) { request.respond(request.payload()); });
}

TEST_CASE("a child that calls exit() leaves its parent's sessions and workers alone") {
  static std::optional<Pair> pair;
  pair.emplace(on(GENERATE("udp", "shm")));
  serve_work(pair->server);
  {
    const LoopThread server(pair->server);
    REQUIRE(ask(pair->session, kWork, "before") == "before");
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the child has one thread.
    CHECK(status_of_child([]() -> bool { std::exit(0); }) == 0);
    CHECK(ask(pair->session, kWork, "after") == "after");
  }
  pair.reset();
}

TEST_CASE("a child finds no lock held, whatever the other threads were doing") {
  std::optional<Pair> pair(std::in_place);
  serve_work(pair->server);
  MsgBuf buffer = must(pair->client.allocate(100));
  const LoopThread server(pair->server);
  const LoopThread client(pair->client);
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) pair->session.status().IgnoreError();
  });
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) ask(pair->session, kWork, "x");
  });
  for (int round = 0; round < 20; ++round) {
    REQUIRE(status_of_child([&] {
              const bool is_open = pair->session.status().ok();
              buffer = {};
              pair.reset();
              return is_open;
            }) == 0);
  }
}

TEST_CASE("a child finds a stream unlocked, although another thread was writing to it") {
  Pair pair;
  const ClientStream stream = must(pair.session.open_stream(kWork, {}, kPatient));
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) stream.write(as_bytes("x")).IgnoreError();
  });
  for (int round = 0; round < 50; ++round) {
    REQUIRE(status_of_child([&] { return stream.status().ok(); }) == 0);
  }
}

TEST_CASE("a child does not wake its parent's loop") {
  Endpoint endpoint = make_endpoint();
  pollfd events{.fd = endpoint.fd(), .events = POLLIN, .revents = 0};
  endpoint.poll();
  REQUIRE(endpoint.prepare_to_wait() > 0s);
  CHECK(status_of_child([&] { return endpoint.post([] {}).ok(); }) == 0);
  CHECK(poll(&events, 1, 0) == 0);
}

TEST_CASE("a child that destroys its copy lets go of the port") {
  const std::string transport = GENERATE("udp", "shm");
  // A child in between owns the original, and leaves as a daemon's parent does.
  std::array<int, 2> result{};
  REQUIRE(pipe(result.data()) == 0);
  CHECK(status_of_child([&] {
          std::optional<Endpoint> endpoint = Endpoint::create({.settings = on(transport)}).value();
          const Options again{.address = transport + "://" + endpoint->address()};
          if (fork() != 0) _exit(0);
          alarm(20);
          endpoint.reset();
          return eventually([&] { return Endpoint::create(again).ok(); }) &&
                 write(result[1], "", 1) == 1;
        }) == 0);
  close(result[1]);
  char byte = 0;
  CHECK(read(result[0], &byte, 1) == 1);
  close(result[0]);
}

TEST_CASE("a child cannot use a channel's thread, but can drop the channel and make its own") {
  Endpoint server = make_endpoint();
  const std::string address = server.address();
  const LoopThread loop(server);
  Channel channel = must(Channel::create(address));
  // The first fork finds the channel's thread polling, and the others find it standing by.
  for (int round = 0; round < 3; ++round) {
    CHECK(status_of_child([&] {
            try {
              ask(channel, kEcho);
              return false;
            } catch (const UsageError&) {
              channel = {};
              return ask(Channel::create(address).value(), kEcho, "child") == "child";
            }
          }) == 0);
    CHECK(ask(channel, kEcho, "parent") == "parent");
  }
}

TEST_CASE("a daemon takes over its parent's sessions, gets workers, and says farewell") {
  const std::string transport = GENERATE("udp", "shm");
  const bool adopts = GENERATE(true, false);
  Endpoint client = make_endpoint(on(transport));
  std::optional<Session> session;
  client.on_session_event([&](const SessionEvent& event) { session = event.session; });
  const std::string address = client.address();

  std::future<int> starter = std::async(std::launch::async, status_of_child, [&] {
    std::optional<Endpoint> daemon = Endpoint::create({.settings = on(transport)}).value();
    serve_work(*daemon);
    daemon->serve(kOther, [&](Request request) {
      request.respond();
      daemon->stop();
    });
    const Session to_client = daemon->connect(address);
    if (ask(to_client, kEcho, "hello") != "hello") return false;
    if (fork() != 0) _exit(0);
    alarm(20);
    if (adopts) daemon->adopt();
    daemon->run();
    daemon.reset();
    return true;
  });
  REQUIRE(eventually([&] {
    client.poll();
    return starter.wait_for(0s) == std::future_status::ready;
  }));
  REQUIRE(starter.get() == 0);

  for (int call = 0; call < 10; ++call) CHECK(ask(*session, kWork, "work") == "work");
  CHECK(ask(*session, kOther).empty());
  REQUIRE(client.run_until([&] { return !session->status().ok(); }, kPatience));
  CHECK(cause_of(session->status()) == Cause::kShuttingDown);
}

}  // namespace
}  // namespace rpc::test::threads
