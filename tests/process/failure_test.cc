// Calls to real processes that die, pause and come back. The hidden case needs lossy_link.sh.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include <deque>
#include <optional>
#include <thread>

#include "librpc/endpoint.h"
#include "tests/process/server_process.h"
#include "tests/support/bare_transport.h"

namespace rpc::test {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kShortTimeout = 500ms;

class Scene {
 protected:
  struct Call {
    int completions = 0;
    Execution execution = Execution::kUnknown;
    absl::Status status = {};
    bool is_intact = false;
  };

  Scene() { REQUIRE(static_cast<void*>(ledger) != MAP_FAILED); }
  ~Scene() {
    client.reset();
    munmap(ledger, sizeof(Ledger));
  }

  void start(const std::string& transport, std::chrono::milliseconds timeout) {
    options = {
        .address = "127.0.0.1:0", .transport = transport, .peer_timeout_ms = timeout.count()};
    client = must(Endpoint::create(options));
    start_server();
    session = client->connect(*options.address);
  }

  /// At the address of the last one.
  void start_server(const std::function<void()>& prepare = [] {}) {
    server.reset();
    ledger->is_listening = false;
    server.emplace([&] {
      prepare();
      run_server(options, *ledger);
    });
    REQUIRE(eventually([&] { return ledger->is_listening.load(); }));
    options.address = ledger->address.data();
  }

  const Call& call(MethodId method, std::size_t size) {
    const auto number = static_cast<CallNumber>(calls.size());
    Call& made = calls.emplace_back();
    Buffer request = pattern(size, number);
    std::memcpy(request.data(), &number, sizeof(number));
    REQUIRE_OK(session.call(method, request, {}, [this, &made, request](const Response& response) {
      --pending;
      made = {made.completions + 1, response.execution(), response.status(),
              same_bytes(response.payload(), request)};
    }));
    ++pending;
    return made;
  }

  void run_until(absl::FunctionRef<bool()> done) {
    // The ledger changes with no packet to wake the client.
    REQUIRE(eventually([&] { return client->run_until(done, 5ms); }));
  }

  /// Makes `count` calls, small and large, and returns with the last 32 under way.
  void load(int count) {
    for (int index = 0; index < count; ++index) {
      run_until([&] { return pending < 32; });
      call(kEcho, index % 16 == 15 ? 300'000 : 32);
    }
    client->poll();
  }

  /// Leaves one call with its handler, and others at every stage of their way.
  const Call& get_into_mid_call() {
    const std::size_t number = calls.size();
    const Call& held = call(kHold, 32);
    run_until([&] { return ledger->executions[number] != 0; });
    load(200);
    return held;
  }

  /// Waits for every call, checks what each was told against what ran, and counts the failures.
  std::size_t audit() {
    run_until([&] { return pending == 0; });
    std::size_t failures = 0;
    for (std::size_t number = 0; number < calls.size(); ++number) {
      const Call& made = calls[number];
      const int executions = ledger->executions[number];
      CAPTURE(number, made.status);
      REQUIRE(made.completions == 1);
      REQUIRE(executions <= (made.execution == Execution::kNotExecuted ? 0 : 1));
      REQUIRE(executions >= (made.execution == Execution::kExecuted ? 1 : 0));
      REQUIRE(made.is_intact == made.status.ok());
      if (!made.status.ok()) ++failures;
    }
    return failures;
  }

  void require_failure(const Call& held, Cause cause) {
    audit();
    CHECK(to_string(cause_of(held.status)) == to_string(cause));
    CHECK(held.execution == Execution::kUnknown);
    CHECK_THAT(std::string(held.status.message()), has_text(*options.address));
  }

  void require_recovery() {
    const std::size_t failures = audit();
    session = client->connect(*options.address);
    load(100);
    CHECK(audit() == failures);
  }

  Ledger* ledger = static_cast<Ledger*>(
      mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  Options options;
  std::deque<Call> calls;
  int pending = 0;
  std::optional<Process> server;
  std::optional<Endpoint> client;
  Session session;
};

TEST_CASE_METHOD(Scene, "a killed server fails its calls without the timeout") {
  // `run_until` would give up first.
  start(GENERATE("udp", "shm"), 1h);
  const Call& held = get_into_mid_call();
  const bool is_quiet = GENERATE(true, false);
  if (is_quiet) run_until([&] { return pending == 1; });
  server.reset();
  require_failure(held, Cause::kPeerSilent);
  start_server();
  require_recovery();
}

TEST_CASE_METHOD(Scene, "on shm, even an idle session ends with its peer") {
  start("shm", 1h);
  call(kEcho, 32);
  CHECK(audit() == 0);
  client->run_for(20ms);
  server.reset();
  run_until([&] { return session.state() == SessionState::kFailed; });
  CHECK_THAT(std::string(session.status().message()), has_text("has gone"));
}

TEST_CASE_METHOD(Scene, "a restarted server runs no call of its predecessor") {
  start(GENERATE("udp", "shm"), 30s);
  for (int restart = 0; restart < 5; ++restart) {
    const Call& held = get_into_mid_call();
    start_server();
    require_failure(held, Cause::kPeerRestarted);
    require_recovery();
  }
}

TEST_CASE_METHOD(Scene, "a short pause of the server fails nothing") {
  start(GENERATE("udp", "shm"), 5s);
  load(200);
  server->pause();
  call(kEcho, 2'000'000);
  client->run_for(kShortTimeout);
  CHECK(pending > 0);
  server->resume();
  load(100);
  CHECK(audit() == 0);
}

TEST_CASE_METHOD(Scene, "a server that was stopped for too long repeats nothing when it resumes") {
  start(GENERATE("udp", "shm"), kShortTimeout);
  const Call& held = get_into_mid_call();
  server->pause();
  // It waits in the server's queue, and runs after its caller has given up.
  call(kEcho, 32);
  require_failure(held, Cause::kPeerSilent);
  server->resume();
  require_recovery();
}

TEST_CASE_METHOD(Scene, "a server frees the session of a killed client") {
  options = {
      .address = "127.0.0.1:0", .transport = GENERATE("udp", "shm"), .peer_timeout_ms = 3'600'000};
  start_server();
  {
    const Process doomed([&] {
      Endpoint endpoint =
          Endpoint::create({.address = "127.0.0.1:0", .transport = options.transport}).value();
      endpoint.connect(*options.address).call_and_wait(kHold, Buffer(sizeof(CallNumber)));
    });
    REQUIRE(eventually([&] { return ledger->executions[0] == 1 && ledger->open_sessions == 1; }));
  }
  CHECK(eventually([&] { return ledger->open_sessions == 0; }));
}

TEST_CASE_METHOD(Scene, "a lossy link loses, corrupts and repeats no call", "[.][lossy]") {
  // With GSO the link loses whole runs of datagrams, and without it single ones.
  options = {.address = "10.9.0.1:0",
             .transport = "udp",
             .security = "none",
             .settings = {{"udp_gso", GENERATE("on", "off")}}};
  client = must(Endpoint::create(options));
  options.address = "10.9.0.2:0";
  start_server([] {
    if (setns(open("/run/netns/server", O_RDONLY), CLONE_NEWNET) != 0) {
      throw std::system_error(errno, std::generic_category(), "setns");
    }
  });
  session = client->connect(*options.address);
  call(kEcho, 8 << 20);
  load(1500);
  CHECK(audit() == 0);
  CHECK(client->counters().retransmissions > 0);
}

}  // namespace
}  // namespace rpc::test
