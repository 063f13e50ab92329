// What is particular to shm: its peers' comings and goings, and their misbehaviour.
#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <random>
#include <thread>

#include "lib/diagnostics/sysfs.h"
#include "lib/net/host_port.h"
#include "librpc/endpoint.h"
#include "tests/support/bare_transport.h"
#include "tests/transports/shm/mapped_segments.h"
#include "transports/shm/control_socket.h"
#include "transports/shm/poll_set.h"

namespace rpc::shm {
namespace {

using namespace std::chrono_literals;
using test::BareTransport;
using test::eventually;
using test::has_text;
using test::must;

BareTransport bare(const SettingTexts& settings = {}) {
  return BareTransport(test::open_transport("shm", "", settings));
}

std::size_t open_descriptors() { return detail::list_directory("/proc/self/fd").size(); }

/// Sends until a datagram arrives, and returns the way back.
Route greet(BareTransport& client, BareTransport& server) {
  const Route route = client.route_to(server.address());
  REQUIRE(eventually([&] {
    client.receive();
    client.send(route, as_bytes("hello"));
    return server.receive() != 0;
  }));
  const Route back = server.arrivals[0].from;
  while (!server->receive(server.now()).packets.empty()) {
  }
  server.arrivals.clear();
  return back;
}

TEST_CASE("shm reaches only this host") {
  const BareTransport client = bare();
  CHECK_THAT(client->resolve("192.0.2.1:5", {}).status().ToString(), has_text("not this host"));
  CHECK_THAT(test::open_transport("shm", "192.0.2.1:0").status().ToString(),
             has_text("not this host"));
  CHECK(client.route_to(client.address()) ==
        client.route_to("localhost" + client.address().substr(client.address().find(':'))));
}

TEST_CASE("every shm peer is on this host") {
  BareTransport client = bare();
  BareTransport server = bare();
  CHECK(client->is_on_this_host(client.route_to(server.address()), client.now()));
  CHECK(server->is_on_this_host(greet(client, server), server.now()));
}

TEST_CASE("a peer's last datagrams arrive, and then nothing of it is left") {
  BareTransport server = bare();
  const std::size_t descriptors = open_descriptors();
  Route departed;
  {
    BareTransport client = bare();
    departed = greet(client, server);
    CHECK(mapped_segments().size() == 2);
    const Route route = client.route_to(server.address());
    for (int count = 0; count < 100; ++count) client.send(route, as_bytes("farewell"));
  }
  CHECK(server.await(100).size() == 100);
  REQUIRE(eventually([&] { return server.receive() == 0 && mapped_segments().empty(); }));
  CHECK(open_descriptors() == descriptors);

  BareTransport successor = bare();
  CHECK(greet(successor, server) != departed);
  server.send(departed, as_bytes("private"));
  CHECK(successor.receive() == 0);
  CHECK(server->counters().send_drops == 1);
}

TEST_CASE("each of many idle clients is heard, by a server that spins or sleeps") {
  BareTransport server = bare();
  std::vector<BareTransport> clients;
  while (clients.size() < 100) greet(clients.emplace_back(bare()), server);
  const bool sleeps = GENERATE(true, false);
  for (const BareTransport& client : clients) {
    if (sleeps) REQUIRE(server->prepare_to_wait(server.now()) == Duration::max());
    client.send(client.route_to(server.address()), as_bytes("again"));
    if (sleeps) REQUIRE(test::is_readable(server->wait_fd()));
    REQUIRE(server->describe(server.await(1)[0].from) == client.address());
  }
}

TEST_CASE("idle channels leave the poll set, and return with no system call") {
  PollSet set;
  std::vector<std::unique_ptr<Channel>> channels;
  std::vector<RingWriter> writers;
  while (channels.size() < 50) {
    const Segment segment = must(to_segment(must(create_segment_file()).mapping));
    writers.emplace_back(segment->to_listener);
    set.add(*channels.emplace_back(
        std::make_unique<Channel>(segment, Channel::Role::kListener, -1, Route())));
  }
  set.park_idle();
  set.park_idle();
  CHECK(set.polled().size() == PollSet::kAlwaysPolled);
  REQUIRE(channels[7]->is_parked());
  REQUIRE(writers[7].write(as_bytes("news"), {}));
  CHECK(set.read(Time(20us)).packets.size() == 1);
}

TEST_CASE("peers beyond shm_max_peers get in when another leaves") {
  BareTransport server = bare({{"shm_max_peers", "1"}});
  std::optional<BareTransport> first = bare();
  greet(*first, server);
  BareTransport second = bare();
  second.send(second.route_to(server.address()), as_bytes("too many"));
  REQUIRE(eventually([&] { return server.receive() + server->counters().receive_errors != 0; }));
  CHECK(server.arrivals.empty());
  first.reset();
  greet(second, server);
}

// Hidden from the sanitizers, which need descriptors of their own.
TEST_CASE("a server out of descriptors still sleeps, and accepts later", "[.][descriptors]") {
  BareTransport server = bare();
  const BareTransport client = bare();
  client.send(client.route_to(server.address()), as_bytes("waiting"));
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit scarce{.rlim_cur = 1, .rlim_max = limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &scarce);
  server.receive();
  const Duration nap = server->prepare_to_wait(server.now());
  setrlimit(RLIMIT_NOFILE, &limit);
  CHECK((nap > 0ms && nap < 1s));
  CHECK(!test::is_readable(server->wait_fd()));
  CHECK(server.await(1).size() == 1);
}

TEST_CASE("memory that could shrink, or has the wrong size, is refused") {
  BareTransport server = bare();
  const ControlSocket stranger = must(ControlSocket::listen(0, false));
  const net::FileDescriptor socket =
      must(stranger.dial(must(net::parse_peer_address(server.address())).port));
  const net::FileDescriptor file(memfd_create("librpc-shm", MFD_ALLOW_SEALING));
  const bool sealed = GENERATE(true, false);
  REQUIRE(ftruncate(file.get(), sealed ? 4096 : sizeof(SegmentMemory)) == 0);
  if (sealed) REQUIRE(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0);
  REQUIRE_OK(stranger.send_handshake(socket, file));
  CHECK(eventually([&] { return server.receive() + server->counters().receive_errors == 1; }));
  CHECK(mapped_segments().empty());
}

TEST_CASE("a ring that was wiped or filled with junk is replaced") {
  BareTransport server = bare();
  BareTransport client = bare();
  const Route before = greet(client, server);
  client.send(client.route_to(server.address()), as_bytes("erased"));
  std::memset(static_cast<void*>(&mapped_segments()[0]->to_listener.slots), GENERATE(0, 0xa5),
              sizeof(RingMemory::slots));
  CHECK(greet(client, server) != before);
  CHECK(server->counters().receive_errors + client->counters().receive_errors > 0);
}

TEST_CASE("a server answers others while a client scribbles on its rings") {
  constexpr MethodId kEcho = 1;
  const Options options{.transport = "shm", .settings = {{"hugepages", "off"}}};
  Endpoint server = must(Endpoint::create(options));
  server.serve(kEcho, [](Request request) { request.respond(request.payload()); });
  Endpoint honest = must(Endpoint::create(options));
  const Session session = honest.connect(server.address());
  const auto poll_both = [&] {
    honest.poll();
    server.poll();
  };
  std::mt19937 random(1);
  for (std::uint64_t round = 0; round < 100; ++round) {
    // Settles the mappings, so that the next one is the vandal's.
    REQUIRE(eventually([&] { return poll_both(), mapped_segments().size() == 2; }));
    const std::vector<SegmentMemory*> innocent = mapped_segments();
    Endpoint vandal = must(Endpoint::create(options));
    const Session doomed = vandal.connect(server.address());
    REQUIRE(eventually(
        [&] { return vandal.poll(), poll_both(), doomed.state() == SessionState::kConnected; }));
    std::vector<SegmentMemory*> own = mapped_segments();
    std::erase_if(own, [&](auto* segment) { return std::ranges::count(innocent, segment) != 0; });
    for (const std::size_t size : {10, 40, 3000, 40'000}) {
      REQUIRE_OK(doomed.call(kEcho, test::pattern(size), {}, [](const Response&) {}));
      vandal.poll();
    }
    // The bytes that are in use: the control words and first slots, and the start of the area.
    RingMemory& ring = round % 4 == 0 ? own[0]->to_dialer : own[0]->to_listener;
    const auto scribble = [&](void* bytes, std::size_t size) {
      static_cast<std::byte*>(bytes)[random() % size] = static_cast<std::byte>(random());
    };
    constexpr std::size_t kUsedSlots = 8;
    for (int count = 0; count < 12; ++count) {
      scribble(&ring, offsetof(RingMemory, slots));
      scribble(&ring.slots, kUsedSlots * sizeof(Slot));
      scribble(&ring.area, 24'000);
    }
    // The headers are too small a part of the slots to be hit often by chance.
    scribble(&ring.slots[random() % kUsedSlots], sizeof(SlotHeader));

    std::optional<Response> answer;
    REQUIRE_OK(session.call(kEcho, test::pattern(20'000, round), {},
                            [&](Response response) { answer = std::move(response); }));
    REQUIRE(eventually([&] { return poll_both(), vandal.poll(), answer.has_value(); }));
    REQUIRE(test::same_bytes(answer->payload(), test::pattern(20'000, round)));
  }
  CHECK(server.counters().receive_errors > 0);
  CHECK(server.counters().malformed_packets + server.counters().stray_packets > 0);
}

TEST_CASE("memory is shared with another user only if both sides agree", "[.][users]") {
  const auto as_nobody = [](auto action) {
    REQUIRE(seteuid(65534) == 0);
    const absl::Cleanup restore = [] { CHECK(seteuid(0) == 0); };
    return action();
  };
  const SettingTexts open_to_all = {{"shm_allow_other_users", "on"}};
  const bool server_agrees = GENERATE(true, false);
  BareTransport server = bare(server_agrees ? open_to_all : SettingTexts());

  const absl::Status refused =
      as_nobody([&] { return bare()->resolve(server.address(), {}).status(); });
  CHECK_THAT(refused.ToString(),
             has_text("PERMISSION_DENIED") && has_text("shm_allow_other_users"));

  const BareTransport client = bare(open_to_all);
  client.send(as_nobody([&] { return client.route_to(server.address()); }), as_bytes("hello"));
  // The first client's connection counts as an error too.
  REQUIRE(eventually([&] { return server.receive() + server->counters().receive_errors == 2; }));
  CHECK(server.arrivals.size() == (server_agrees ? 1 : 0));
}

}  // namespace
}  // namespace rpc::shm
