// RDMA READ on Soft-RoCE, between the two ends of the wire that soft_roce_test.sh makes.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "librpc/rpc.h"
#include "tests/transports/verbs/bare_transfer.h"

namespace rpc::verbs_test {
namespace {

using test::Buffer;
using test::kPatience;
using test::must;

constexpr MethodId kEcho = 1;
constexpr std::size_t kBodyBytes = 300'001;

Endpoint open(const char* device, const SettingTexts& settings = {},
              const char* address = "127.0.0.1:0") {
  Options options{.address = address, .device = device, .security = "none", .settings = settings};
  options.settings.emplace("peer_timeout_ms", "60000");
  return Endpoint::create(options).value();
}

void echo(Request request) {
  request.response_body() = request.body();
  request.respond();
}

void require_echo(Endpoint& client, Endpoint& server, const Session& session, Bytes memory) {
  bool is_lent = true;
  std::optional<absl::Status> status;
  Buffer received(memory.size());
  {
    Body body(memory.first(memory.size() / 3), [&is_lent] { is_lent = false; });
    body.append(memory.subspan(memory.size() / 3));
    const Destination destination(received);
    must(session.call(kEcho, Bytes(), {.body = &body, .response_body = &destination},
                      [&](const Response& response) { status = response.status(); }));
  }
  REQUIRE(test::eventually([&] {
    client.poll();
    server.poll();
    return status && !is_lent;
  }));
  REQUIRE_OK(*status);
  CHECK(test::same_bytes(received, memory));
}

TEST_CASE("bodies go by READ, while the server evicts its queue pairs", "[intact]") {
  Endpoint server = open("rxe1", {{"verbs_max_reliable_pairs", "3"}});
  server.serve(kEcho, echo);
  const Buffer memory = test::pattern(kBodyBytes, 1);
  std::array clients = {open("rxe2"), open("rxe2")};
  const RegisteredMemory registered = must(clients[0].register_memory(memory));
  const std::array sessions = {clients[0].connect(server.address()),
                               clients[1].connect(server.address())};
  for (const int turn : {0, 0, 1, 0, 1})
    require_echo(clients[turn], server, sessions[turn], memory);
  CHECK(server.counters().direct_transfers == 5);
  CHECK(clients[0].counters().direct_transfers + clients[1].counters().direct_transfers == 5);
}

TEST_CASE("read-only memory is registered, and sent in datagrams without a copy", "[intact]") {
  void* const pages =
      mmap(nullptr, kBodyBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  const auto memory = std::span(static_cast<std::byte*>(pages), kBodyBytes).subspan(3);
  test::fill_pattern(memory, 1);
  REQUIRE(mprotect(pages, kBodyBytes, PROT_READ) == 0);
  {
    Endpoint server = open("rxe1");
    server.serve(kEcho, echo);
    Endpoint client = open("rxe2");
    const RegisteredMemory registered = must(client.register_memory(memory));
    require_echo(client, server, client.connect(server.address()), memory);
    CHECK(server.counters().direct_transfers == 0);
    CHECK(client.counters().zero_copy_sends > 0);
  }
  munmap(pages, kBodyBytes);
}

TEST_CASE("a READ outside its window, or after its end, is refused", "[intact]") {
  Buffer memory = test::pattern(20'000, 1);
  test::BareTransport sender(test::open_transport(
      "roce", "127.0.0.1:0", {{"device", "rxe1"}, {"verbs_receive_queue_packets", "256"}}));
  test::BareTransport reader(test::open_transport(
      "roce", "127.0.0.1:0", {{"device", "rxe2"}, {"verbs_receive_queue_packets", "256"}}));
  const auto step = [&] {
    sender.receive();
    reader.receive();
    return sender.now();
  };
  const auto route = [&](const test::BareTransport& from, const test::BareTransport& to) {
    std::optional<Route> found;
    REQUIRE(test::eventually(
        [&] { return (found = must(from->resolve(to.address(), step()))).has_value(); }));
    return *found;
  };
  const BareLink link{*sender.operator->(), route(sender, reader), *reader.operator->(),
                      route(reader, sender), step};
  const MemoryKey key = sender->register_memory(memory).value();
  const MemoryPiece piece{std::span(memory).subspan(5001, 9999), key};
  const std::array<std::function<void(BareTransfer&)>, 3> trespasses = {
      [](BareTransfer& transfer) { --transfer.offer.window.address; },
      [](BareTransfer& transfer) { ++transfer.offer.window.size; },
      [](BareTransfer& transfer) { transfer.revoke(); }};
  for (const auto& trespass : trespasses) {
    BareTransfer transfer(link);
    REQUIRE(transfer.expose(piece));
    REQUIRE(transfer.fetch());
    CHECK(test::same_bytes(transfer.received, piece.bytes));
    trespass(transfer);
    CHECK(!transfer.fetch());
    CHECK(transfer.received == Buffer(transfer.received.size()));
    transfer.revoke();
  }
  CHECK(!sender->has_fault());
  sender->unregister_memory(memory, key);
}

// For the next two, the wire stops passing large packets from rxe1 part way through a body.

constexpr const char* kServerAddress = "127.0.0.1:31850";
constexpr std::size_t kLongBodyBytes = 2 << 20;
const SettingTexts kImpatient = {{"peer_timeout_ms", "4000"}};

/// Serves until the first bytes of a body have landed in `memory`.
void start_receiving(Endpoint& server, Buffer& memory, bool& is_lent, int& runs) {
  const auto place = [&](const IncomingBody&) {
    is_lent = true;
    return Destination(memory, [&is_lent] { is_lent = false; });
  };
  const auto count = [&runs](Request request) {
    ++runs;
    echo(std::move(request));
  };
  server.serve(kEcho, count, {.place_body = place});
  // The device writes with no event to wake the endpoint.
  test::eventually([&] {
    server.poll();
    return memory.front() != std::byte{};
  });
}

template <typename Work>
pid_t start_child(Work work) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    [&]() noexcept { work(); }();
    _exit(1);
  }
  return child;
}

bool was_killed(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

TEST_CASE("a receiver outlives a sender that is killed in mid-transfer", "[killed_sender]") {
  const pid_t child = start_child([] {
    const Buffer memory(kLongBodyBytes, std::byte{1});
    Endpoint client = open("rxe1");
    const Body body(memory);
    client.connect(kServerAddress).call_and_wait(kEcho, Bytes(), {.body = &body});
  });
  Buffer memory(kLongBodyBytes);
  bool is_lent = false;
  int runs = 0;
  Endpoint server = open("rxe2", kImpatient, kServerAddress);
  start_receiving(server, memory, is_lent, runs);
  kill(child, SIGKILL);
  REQUIRE(was_killed(child));
  REQUIRE(memory.front() != memory.back());
  CHECK(server.counters().direct_fallbacks == 0);
  REQUIRE(server.run_until([&] { return !is_lent; }, kPatience));
  CHECK(server.counters().direct_fallbacks == 1);
  CHECK(runs == 0);

  Endpoint client = open("rxe2");
  require_echo(client, server, client.connect(kServerAddress), test::pattern(kBodyBytes, 1));
  CHECK(server.counters().direct_transfers == 1);
}

TEST_CASE("a sender outlives a receiver that is killed in mid-transfer", "[killed_receiver]") {
  const pid_t child = start_child([] {
    Buffer memory(kLongBodyBytes);
    bool is_lent = false;
    int runs = 0;
    Endpoint server = open("rxe2", {}, kServerAddress);
    start_receiving(server, memory, is_lent, runs);
    if (memory.front() != memory.back() && server.counters().direct_fallbacks == 0) raise(SIGKILL);
  });
  const Buffer memory(kLongBodyBytes, std::byte{1});
  bool is_lent = true;
  Endpoint client = open("rxe1", kImpatient);
  Body body(memory, [&is_lent] { is_lent = false; });
  const Response response =
      client.connect(kServerAddress).call_and_wait(kEcho, Bytes(), {.body = &body});
  body = {};
  CHECK(response.cause() == Cause::kPeerSilent);
  CHECK(client.run_until([&] { return !is_lent; }, kPatience));
  REQUIRE(was_killed(child));

  Endpoint server = open("rxe1");
  server.serve(kEcho, echo);
  require_echo(client, server, client.connect(server.address()), test::pattern(kBodyBytes, 1));
  CHECK(server.counters().direct_transfers == 1);
}

}  // namespace
}  // namespace rpc::verbs_test
