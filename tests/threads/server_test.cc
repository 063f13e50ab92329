// A Server on real threads.
#include "librpc/server.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <optional>
#include <set>
#include <vector>

#include "librpc/builtins.h"
#include "librpc/channel.h"
#include "tests/threads/fixture.h"

namespace rpc::test::threads {
namespace {

/// `kOther` answers with the index of the thread, and the id that the kernel knows it by.
Server make_server(ServerOptions options) {
  if (!options.address) options.address = "udp://127.0.0.1:0";
  options.endpoint.settings.insert({{"spin_us", "0"}, {"hugepages", "off"}});
  options.endpoint.peer_timeout_ms = 30'000;
  options.endpoint.read_environment = false;
  Server server = must(Server::create(options));
  server.on_each_thread([](ServerThread& thread) {
    thread.serve(kOther, [&thread](Request request) {
      request.respond(as_bytes(std::to_string(thread.index()) + " " + std::to_string(gettid())));
    });
  });
  return server;
}

/// A session for each thread. One that was slow to answer loses its session to the first, so it may
/// take several tries.
std::vector<Session> reach_each(Endpoint& client, const std::string& address, std::size_t threads) {
  std::vector<Session> sessions(threads);
  for (int tries = 0; std::ranges::count(sessions, Session()) != 0; ++tries) {
    REQUIRE(tries < 100);
    const Session session = client.connect(address);
    Session& slot = sessions.at(std::stoul(ask(session, kOther)));
    if (slot == Session()) slot = session;
  }
  return sessions;
}

std::string port_of(const std::string& address) { return address.substr(address.rfind(':') + 1); }

std::vector<int> allowed_cpus() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof(set), &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

TEST_CASE("each thread of a server serves udp and shm at once") {
  const std::size_t threads = GENERATE(1, 3);
  Server server = make_server({.threads = threads,
                               .more_addresses = {"shm://127.0.0.1:0"},
                               .endpoint = {.wait = GENERATE("epoll", "spin")}});
  REQUIRE_OK(server.start());
  REQUIRE(server.addresses().size() == 2);
  CHECK(server.addresses()[0] == "udp://" + server.address());
  std::set<std::string> answers;
  for (const std::string& address : server.addresses()) {
    Endpoint client = make_endpoint({{"address", address.substr(0, 3) + "://127.0.0.1:0"}});
    for (const Session& session : reach_each(client, address, threads)) {
      answers.insert(ask(session, kOther));
    }
  }
  CHECK(answers.size() == threads);
  REQUIRE_OK(server.shutdown(kPatience));
}

TEST_CASE("every thread of a server on a wildcard is reached by any name of the host") {
  const auto [wildcard, name] =
      GENERATE(std::pair("0.0.0.0", "127.0.0.2"), std::pair("", "localhost"));
  Server server = make_server({.address = std::string("udp://") + wildcard + ":0", .threads = 3});
  REQUIRE_OK(server.start());
  Endpoint client = make_endpoint();
  const std::string address = name + (":" + port_of(server.address()));
  CHECK(reach_each(client, address, 3).back().peer() == address);
}

TEST_CASE("a server that restarts on its port has the same ports, unless one is taken") {
  const auto ports_of = [](const std::string& address) {
    std::vector<std::string> addresses(3);
    Server server = make_server({.address = "shm://" + address, .threads = 3});
    server.on_each_thread(
        [&](ServerThread& thread) { addresses[thread.index()] = thread.endpoint().address(); });
    REQUIRE_OK(server.start());
    return addresses;
  };
  const std::string address = ports_of("127.0.0.1:0")[0];
  const std::vector<std::string> first = ports_of(address);
  CHECK(ports_of(address) == first);
  const Endpoint squatter = make_endpoint({{"address", "shm://" + first[1]}});
  const std::vector<std::string> moved = ports_of(address);
  CHECK(moved[1] != first[1]);
  CHECK(moved[2] == first[2]);
}

TEST_CASE("only endpoints that differ in nothing but the port can share sessions") {
  Endpoint first = make_endpoint();
  Endpoint second = make_endpoint();
  for (const char* address : {"udp://127.0.0.2:0", "shm://127.0.0.1:0"}) {
    Endpoint other = make_endpoint({{"address", address}});
    CHECK_THAT(Endpoint::share_sessions(std::array{&first, &other}).ToString(),
               has_text("must differ only in their ports"));
  }
  CHECK_THROWS_AS(Endpoint::share_sessions(std::array{&first, &first}), UsageError);
  REQUIRE_OK(Endpoint::share_sessions(std::array{&first, &second}));
  CHECK_THROWS_AS(Endpoint::share_sessions(std::array{&second, &first}), UsageError);
}

TEST_CASE("a server's threads are pinned and take no signals, and its workers are not pinned") {
  const std::vector<int> all = allowed_cpus();
  const bool pins_workers = GENERATE(false, true);
  const std::vector<int> worker_cpus = pins_workers ? std::vector{all.front()} : std::vector<int>();
  std::vector<int> seen_by_thread;
  std::vector<int> seen_by_worker;
  sigset_t blocked{};
  Server server = make_server({.cpus = {all.back()}, .worker_cpus = worker_cpus});
  server.serve_on_workers(kWork, [&](const Request&) { seen_by_worker = allowed_cpus(); });
  server.serve(kEcho, [&](const Request&) {
    seen_by_thread = allowed_cpus();
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  });
  REQUIRE_OK(server.start());
  {
    Endpoint client = make_endpoint();
    const Session session = client.connect(server.address());
    ask(session, kWork);
    ask(session, kEcho);
  }
  REQUIRE_OK(server.shutdown(kPatience));
  CHECK(seen_by_thread == std::vector{all.back()});
  CHECK(seen_by_worker == (pins_workers ? worker_cpus : all));
  CHECK(allowed_cpus() == all);
  CHECK(sigismember(&blocked, SIGTERM) == 1);
  CHECK(sigismember(&blocked, SIGSEGV) == 0);
}

TEST_CASE("a CPU that cannot be used is named") {
  CHECK_THAT(Server::create({.cpus = {-1}}).status().ToString(), has_text("cpus has -1"));
  CHECK_THAT(make_server({.threads = 2, .cpus = {CPU_SETSIZE - 1}}).start().ToString(),
             has_text(": cpus has 1023"));
  CHECK_THAT(make_server({.worker_cpus = {CPU_SETSIZE - 1}}).start().ToString(),
             has_text("worker_cpus has 1023"));
}

TEST_CASE("handlers on all threads can ask for the server's figures at the same time") {
  constexpr int kThreads = 3;
  Latch all_inside(kThreads);
  std::atomic<int> answered = 0;
  Server server = make_server({.threads = kThreads});
  server.serve(kWork, [&](Request request) {
    all_inside.count_down();
    all_inside.wait();
    request.respond(as_bytes(std::to_string(server.stats().counters.sessions_connected)));
  });
  REQUIRE_OK(server.start());
  Endpoint client = make_endpoint();
  const std::vector<Session> sessions = reach_each(client, server.address(), kThreads);
  const std::string expected = std::to_string(client.counters().sessions_connected);
  for (const Session& session : sessions) {
    REQUIRE_OK(session.call(kWork, Bytes(), kPatient, [&](const Response& response) {
      CHECK(outcome_of(response) == expected);
      ++answered;
    }));
  }
  REQUIRE(client.run_until([&] { return answered == kThreads; }, kPatience));
  CHECK_THAT(ask(sessions[1], kMetricsMethod),
             has_text("librpc_sessions_connected_total " + expected + "\n"));
}

Server* signalled_server = nullptr;

TEST_CASE("a signal ends the wait, and the shutdown lets a worker finish") {
  Latch is_working;
  Server server = make_server({.threads = 2});
  server.serve_on_workers(kWork, [&](Request request) {
    is_working.count_down();
    server.wait();
    request.respond(request.session().call_and_wait(kEcho, request.payload(), kPatient).payload());
  });
  REQUIRE_OK(server.start());
  Endpoint client = make_endpoint();
  const Session session = reach_each(client, server.address(), 2).back();
  const LoopThread loop(client);
  std::future<std::string> answer =
      std::async(std::launch::async, [&] { return ask(session, kWork, "back"); });
  REQUIRE(is_working.wait());

  signalled_server = &server;
  // NOLINTNEXTLINE(bugprone-signal-handler): stop() is made for this.
  const auto previous = std::signal(SIGUSR1, [](int) { signalled_server->stop(); });
  std::raise(SIGUSR1);
  std::signal(SIGUSR1, previous);
  server.wait();
  REQUIRE_OK(server.shutdown(kPatience));
  CHECK(answer.get() == "back");
}

TEST_CASE("destroying a server ends its calls, and frees a worker that waits for a client") {
  Latch is_held;
  std::vector<Request> held;
  std::string nested;
  Endpoint client = make_endpoint();
  client.serve(kWork, [&](Request request) {
    held.push_back(std::move(request));
    is_held.count_down();
  });
  std::optional<Server> server = make_server({.threads = 2});
  server->serve_on_workers(kWork, [&](Request request) {
    nested = outcome_of(request.session().call_and_wait(kWork, Bytes()));
  });
  REQUIRE_OK(server->start());
  const Session session = reach_each(client, server->address(), 2).back();
  const LoopThread loop(client);
  std::future<std::string> answer =
      std::async(std::launch::async, [&] { return ask(session, kWork); });
  REQUIRE(is_held.wait());
  server.reset();
  CHECK(nested == "shutting_down");
  CHECK(answer.get() == "shutting_down");
}

TEST_CASE("a worker that outlasts its call can use every endpoint of a server that is ending") {
  Latch is_working;
  std::array<ServerThread*, 2> threads{};
  std::vector<Cause> causes;
  Server server = make_server({.threads = 2, .more_addresses = {"shm://127.0.0.1:0"}});
  server.on_each_thread([&](ServerThread& thread) {
    threads.at(thread.index()) = &thread;
    const Channel nested = Channel::create(thread.endpoints()[1], server.addresses()[1]).value();
    thread.serve_on_workers(kWork, [&, nested](const Request&) {
      is_working.count_down();
      for (ServerThread* other : threads) eventually([&] { return !other->post([] {}).ok(); });
      causes.push_back(nested.call_and_wait(kOther, Bytes(), kPatient).cause());
      for (ServerThread* other : threads) {
        for (Endpoint& endpoint : other->endpoints()) {
          eventually([&] { return !endpoint.post([] {}).ok(); });
          causes.push_back(cause_of(endpoint.post([] {})));
        }
      }
    });
  });
  REQUIRE_OK(server.start());
  const Channel client = must(Channel::create(server.addresses()[0]));
  std::future<Response> answer = start(client, kWork);
  REQUIRE(is_working.wait());
  CHECK_FALSE(server.shutdown(0s).ok());
  CHECK_FALSE(answer.get().ok());
  CHECK(causes == std::vector(5, Cause::kShuttingDown));
  CHECK(cause_of(threads[1]->post([] {})) == Cause::kShuttingDown);
}

}  // namespace
}  // namespace rpc::test::threads
