// What a session over memif learns when the process of its server ends.
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "librpc/rpc.h"
#include "tests/support/forked.h"
#include "tests/transports/dpdk/support.h"

namespace rpc::dpdk {
namespace {

constexpr MethodId kPing = 1;
constexpr MethodId kQuit = 2;

/// A loopback address that no other run of this test has.
std::string server_address_for(pid_t tester) {
  return detail::concat("dpdk://", format_ip(htonl(RTE_IPV4(127, 128, 0, 0) + tester)), ":7");
}

TEST_CASE("the server that other tests run as their child", "[.child_server]") {
  REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
  Endpoint server = must(Endpoint::create({.address = server_address_for(getppid()),
                                           .settings = {{"dpdk_eal_args", "--no-pci"}},
                                           .read_environment = false}));
  bool quits = false;
  server.serve(kPing, [](Request request) { request.respond(request.payload()); });
  server.serve(kQuit, [&](Request request) {
    quits = true;
    request.respond(request.payload());
  });
  REQUIRE(eventually([&] {
    server.poll();
    return quits;
  }));
}

class ChildServer {
 protected:
  ChildServer() {
    std::array<std::string, 4> words = {"dpdk_test", "[child_server]", "--out", "/dev/null"};
    const std::array<char*, 5> argv = {words[0].data(), words[1].data(), words[2].data(),
                                       words[3].data(), nullptr};
    REQUIRE(posix_spawn(&child, "/proc/self/exe", nullptr, nullptr, argv.data(), environ) == 0);
    REQUIRE_OK(call());
  }

  absl::Status call() {
    std::optional<absl::Status> status;
    must(session.call(kPing, as_bytes("ping"), {},
                      [&](const Response& response) { status = response.status(); }));
    poll_until([&] { return status.has_value(); });
    return *status;
  }

  void poll_until(const std::function<bool()>& done) {
    REQUIRE(eventually([&] {
      client.poll();
      if (successor) successor->poll();
      return done();
    }));
  }

  pid_t child = 0;
  const std::string address = server_address_for(getpid());
  // No timeout can end the session within the patience of the test.
  Endpoint client = must(Endpoint::create({.address = "dpdk://127.0.0.1:0",
                                           .settings = {{"peer_timeout_ms", "600000"}},
                                           .read_environment = false}));
  Session session = client.connect(address);
  std::optional<Endpoint> successor;
};

TEST_CASE_METHOD(ChildServer, "a farewell is heard though its process has exited") {
  must(session.call(kQuit, as_bytes("quit"), {}, [](const Response& /*response*/) {}));
  client.poll();
  REQUIRE(waitpid(child, nullptr, 0) == child);
  // Time for the link to be unplugged, with the farewell still in its ring.
  std::this_thread::sleep_for(50ms);
  poll_until([&] { return !session.status().ok(); });
  CHECK(cause_of(session.status()) == Cause::kShuttingDown);
}

TEST_CASE_METHOD(ChildServer, "a forked child is told that it cannot use dpdk") {
  const auto is_refused = [](auto use) {
    try {
      use();
    } catch (const UsageError&) {
      return true;
    }
    return false;
  };
  CHECK(test::status_of_child([&] {
          return is_refused([&] { client.adopt(); }) && is_refused([&] { client.poll(); }) &&
                 absl::IsFailedPrecondition(Endpoint::create({.transport = "dpdk"}).status());
        }) == 0);
  CHECK(call().ok());
  REQUIRE(kill(child, SIGKILL) == 0);
  REQUIRE(waitpid(child, nullptr, 0) == child);
}

TEST_CASE_METHOD(ChildServer, "a killed server ends an idle session, and can be replaced") {
  REQUIRE(kill(child, SIGKILL) == 0);
  REQUIRE(waitpid(child, nullptr, 0) == child);
  REQUIRE(client.run_until([&] { return !session.status().ok(); }, test::kPatience));
  CHECK(cause_of(session.status()) == Cause::kPeerSilent);
  CHECK_THAT(std::string(session.status().message()), has_text("has gone"));

  successor = must(Endpoint::create({.address = address, .read_environment = false}));
  session = client.connect(address);
  CHECK(cause_of(call()) == Cause::kUnknownMethod);
}

}  // namespace
}  // namespace rpc::dpdk
