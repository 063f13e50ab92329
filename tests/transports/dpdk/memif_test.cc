// Steering, links and the EAL, over net_memif in this process.
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <future>

#include "tests/transports/dpdk/support.h"
#include "transports/dpdk/network.h"

namespace rpc::dpdk {
namespace {

constexpr std::string_view kHere = "127.0.0.1:0";
constexpr std::string_view kThere = "127.0.0.2:0";

SettingTexts memif_end(std::string_view name, std::string_view arguments) {
  return {{"device", detail::concat(name, ",socket=librpc-test/", getpid(), ",", arguments)}};
}

// Catch2's assertions are not for other threads, so this only counts.
std::size_t stream_and_count(BareTransport& own, const Route& route, std::uint32_t datagrams) {
  // Four senders share a ring of 256, and each may be two windows ahead of its receiver. They must
  // not fill it, since a full ring drops datagrams once its readers have stalled for 100 ms.
  constexpr std::uint32_t kWindow = 24;
  std::uint32_t sent = 0;
  std::uint32_t in_order = 0;
  eventually([&] {
    while (sent < datagrams && sent < in_order + kWindow &&
           own.send(route, std::as_bytes(std::span(&sent, 1)))) {
      ++sent;
    }
    for (const RxPacket& packet : own->receive(own.now()).packets) {
      if (test::same_bytes(packet.data, std::as_bytes(std::span(&in_order, 1)))) ++in_order;
    }
    return sent == datagrams && in_order == datagrams;
  });
  return in_order;
}

TEST_CASE("threads that share a port each get all of their own datagrams, in order", "[threads]") {
  constexpr std::uint32_t kDatagrams = 3000;
  std::deque<BareTransport> ends;
  std::vector<Route> routes;
  for (int pair = 0; pair < 4; ++pair) {
    BareTransport& here = ends.emplace_back(open_dpdk(kHere));
    BareTransport& there = ends.emplace_back(open_dpdk(kThere));
    routes.insert(routes.end(), {route_to(here, there), route_to(there, here)});
  }
  CHECK(rte_eth_dev_count_total() >= 2);
  CHECK(fact(ends[0], "steering") == "software");
  CHECK_THAT(fact(ends[0], "steering_reason"), has_text("no rte_flow"));

  std::vector<std::future<std::size_t>> counts;
  counts.reserve(ends.size());
  for (std::size_t index = 0; index < ends.size(); ++index) {
    counts.push_back(std::async(std::launch::async, stream_and_count, std::ref(ends[index]),
                                routes[index], kDatagrams));
  }
  // Others come and go meanwhile.
  for (int visitor = 0; visitor < 10; ++visitor) open_dpdk(kHere).receive();
  for (std::future<std::size_t>& count : counts) CHECK(count.get() == kDatagrams);
}

TEST_CASE("the first lap of a new memif link's ring takes no page faults") {
  BareTransport server = open_dpdk("10.9.0.1:1", memif_end("net_memif_a", "role=server"));
  BareTransport client = open_dpdk("10.9.0.2:1", memif_end("net_memif_b", "role=client"));
  exchange(client, server);
  const Route route = route_to(client, server);
  const Buffer datagram = pattern(1400, 1);
  const auto page_faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  std::size_t received = 0;
  const auto before = page_faults();
  const bool lapped = eventually([&] {
    client.send(route, datagram);
    received += server->receive(server.now()).packets.size();
    return received >= 256;
  });
  // The ring has 100 pages, and each side has its own mapping.
  CHECK(page_faults() - before < 30);
  CHECK(lapped);
}

TEST_CASE("endpoints that stop polling starve no other") {
  BareTransport sender = open_dpdk(kThere);
  BareTransport live = open_dpdk(kHere);
  std::deque<BareTransport> stalled;
  const Buffer datagram = pattern(10, 1);
  constexpr std::uint32_t kInboxFrames = 1024;
  // Their inboxes could hold more frames than the pool has.
  for (int count = 0; count < 12; ++count) {
    const Route route = route_to(sender, stalled.emplace_back(open_dpdk(kHere)));
    // A send or a receive does nothing while a link is being added or removed.
    const bool overran = eventually([&] {
      for (std::uint32_t sent = 0; sent <= kInboxFrames; ++sent) {
        sender.send(route, datagram);
        live.receive();
      }
      return stalled.back()->counters().receive_overruns > 0;
    });
    CHECK(overran);
  }
  exchange(sender, live);
}

TEST_CASE("a frame that another endpoint takes from the port wakes its sleeping owner",
          "[threads]") {
  BareTransport sender = open_dpdk(kThere);
  BareTransport awake = open_dpdk(kHere);
  BareTransport asleep = open_dpdk(kHere);
  const Route route = route_to(sender, asleep);
  exchange(sender, asleep);
  REQUIRE(asleep->prepare_to_wait(asleep.now()) > Duration::zero());
  CHECK(!test::is_readable(asleep->wait_fd()));
  sender.send(route, as_bytes("wake"));
  awake.receive();
  CHECK(test::is_readable(asleep->wait_fd()));
  CHECK(asleep.receive() == 1);
  CHECK(!test::is_readable(asleep->wait_fd()));
}

TEST_CASE("without interrupts, sleep grows with the idle time up to its limit") {
  BareTransport idle = open_dpdk(kHere, {{"dpdk_max_sleep_us", "3000"}});
  CHECK(fact(idle, "sleep") == "back_off");
  const Time start = idle.now();
  idle->send({}, start);
  CHECK(idle->prepare_to_wait(start) == 20us);
  CHECK(idle->prepare_to_wait(start + 8ms) == 1ms);
  CHECK(idle->prepare_to_wait(start + 1h) == 3ms);
}

TEST_CASE("a peer that has stopped is dropped for, and holds up no other") {
  BareTransport sender = open_dpdk(kHere);
  BareTransport stopped = open_dpdk(kThere);
  BareTransport live = open_dpdk("127.0.0.3:0");
  exchange(sender, live);
  const Route route = route_to(sender, stopped);
  for (std::uint32_t sent = 0; sent < stopped->info().rx_capacity_packets + 5; ++sent) {
    REQUIRE(sender.send(route, as_bytes("lost")));
  }
  CHECK(sender->counters().send_drops == 5);
  exchange(sender, live);
}

TEST_CASE("what a peer sent just before it left still arrives") {
  const bool is_given = GENERATE(false, true);
  BareTransport stays =
      is_given ? open_dpdk("10.0.0.1:0", memif_end("net_memif0", "role=server")) : open_dpdk(kHere);
  Route back;
  {
    BareTransport leaves = is_given
                               ? open_dpdk("10.0.0.2:0", memif_end("net_memif1", "role=client"))
                               : open_dpdk(kThere);
    const Route route = route_to(leaves, stays);
    back = deliver(leaves, route, stays, pattern(10)).from;
    for (int sent = 0; sent < 100; ++sent) REQUIRE(leaves.send(route, as_bytes("farewell")));
  }
  // Sends are dropped once the link is gone, or once the ring has been full for a while.
  REQUIRE(eventually([&] {
    std::this_thread::sleep_for(1ms);
    return stays.send(back, as_bytes("hello?")) && stays->counters().send_drops > 0;
  }));
  CHECK(eventually([&] { return stays.receive() == 100; }, 5s));
}

TEST_CASE("the end of a link is reported, and only its own routes are gone") {
  BareTransport client = open_dpdk(kHere);
  std::optional<BareTransport> server = open_dpdk(kThere);
  const std::string address = server->address();
  const Route route = route_to(client, *server);
  CHECK(client->presence_of(route, client.now()) == Presence::kPresent);
  server.reset();
  REQUIRE(eventually([&] {
    client.receive();
    return client->take_news() && client->presence_of(route, client.now()) == Presence::kGone;
  }));
  CHECK(client.send(route, as_bytes("lost")));
  CHECK(client->counters().send_drops == 1);

  server.emplace(open_dpdk(address));
  CHECK(client->presence_of(route_to(client, *server), client.now()) == Presence::kPresent);
  CHECK(eventually([&] { return client->presence_of(route, client.now()) == Presence::kGone; }));
}

TEST_CASE("links come and go, more than there are ports, under a thread that polls", "[threads]") {
  BareTransport server = open_dpdk(kHere);
  const std::string address = server.address();
  const std::jthread echo([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const RxPacket& packet : server->receive(server.now()).packets) {
        server.send(server->route_of(packet), packet.data);
      }
      std::this_thread::yield();
    }
  });
  for (int visit = 0; visit < RTE_MAX_ETHPORTS + 2; ++visit) {
    BareTransport client = open_dpdk(kThere);
    REQUIRE(eventually([&] {
      if (const auto route = must(client->resolve(address, client.now()))) {
        client.send(*route, as_bytes("anyone?"));
      }
      std::this_thread::sleep_for(1ms);
      return client.receive() > 0;
    }));
  }
}

TEST_CASE("endpoints with their own settings work together, whichever opens first") {
  const bool jumbo_first = GENERATE(false, true);
  std::optional<BareTransport> jumbo;
  if (jumbo_first) jumbo.emplace(open_dpdk(kHere, {{"mtu", "9000"}}));
  BareTransport plain = open_dpdk(kHere, {{"dpdk_checksum", "software"}});
  if (!jumbo_first) jumbo.emplace(open_dpdk(kHere, {{"mtu", "9000"}}));
  CHECK(plain.max_bytes() == 1472);
  exchange(plain, *jumbo, 1472);

  // A datagram that is too large for the link is dropped whole.
  CHECK(jumbo->send(route_to(*jumbo, plain), pattern(1473)));
  CHECK((*jumbo)->counters().send_drops == 1);
  BareTransport other = open_dpdk(kThere, {{"mtu", "9000"}});
  exchange(*jumbo, other, 8972);
}

TEST_CASE("memif gets chained mbufs by default, and a body arrives either way") {
  const bool is_default = GENERATE(false, true);
  SettingTexts settings{{"mtu", GENERATE("1500", "9000")}};
  if (!is_default) settings["dpdk_zero_copy_bytes"] = "0";
  BareTransport from = open_dpdk(kHere, settings);
  BareTransport to = open_dpdk(kThere, settings);
  const test::Buffer datagram = pattern(from.max_bytes());
  const TxPacket packet{
      route_to(from, to), Bytes(datagram).first(64), Bytes(datagram).subspan(64), {}, true};
  REQUIRE(from->send({&packet, 1}, from.now()) == 1);
  CHECK(test::same_bytes(to.await(1).front().data, datagram));
  const bool is_chained = is_default && kMemifBodyAccess == BodyAccess::kDuringSend;
  CHECK(from->counters().zero_copy_sends == (is_chained ? 1 : 0));
}

TEST_CASE("the two ends of a given memif device start in either order, and again") {
  BareTransport client = open_dpdk("10.0.0.2:0", memif_end("net_memif1", "role=client"));
  for (int life = 0; life < 2; ++life) {
    BareTransport server = open_dpdk("10.0.0.1:7", memif_end("net_memif0", "role=server"));
    exchange(server, client);
    exchange(client, server);
    CHECK_THAT(refusal("10.0.0.1:8", memif_end("net_memif0", "role=client")),
               has_text("give the same arguments or none"));
    CHECK_THAT(refusal("10.0.0.1:8", {{"device", "net_memif0"}, {"mtu", "9000"}}),
               has_text("open the one with the largest mtu first"));
  }
}

TEST_CASE("peers on the device memif are on this host") {
  BareTransport here = open_dpdk(kHere);
  BareTransport beside = open_dpdk(kHere);
  BareTransport there = open_dpdk(kThere);
  CHECK(share_a_host(here, beside));
  CHECK(share_a_host(here, there));
}

TEST_CASE("a given memif device ends on this host only if librpc has its other end") {
  BareTransport server = open_dpdk("10.0.0.1:0", memif_end("net_memif0", "role=server"));
  {
    BareTransport client = open_dpdk("10.0.0.2:0", memif_end("net_memif1", "role=client"));
    CHECK(share_a_host(client, server));
  }
  // The bare driver stands for another program, which might be a switch.
  const std::string arguments = detail::concat("role=client,socket=librpc-test/", getpid());
  REQUIRE(rte_eal_hotplug_add("vdev", "net_memif_bare", arguments.c_str()) == 0);
  {
    BareTransport foreign =
        open_dpdk("10.0.0.3:0", {{"device", "net_memif_bare"}, {"dpdk_queues", "1"}});
    CHECK(!share_a_host(foreign, server));
  }
  CHECK(rte_eal_hotplug_remove("vdev", "net_memif_bare") == 0);
}

TEST_CASE("a device that cannot be opened gets its cause and its fix") {
  CHECK_THAT(refusal("10.0.0.1:0", {{"device", "nonsense0"}}), has_text("set device to"));
  CHECK_THAT(refusal("", {{"device", "net_null0"}}), has_text("needs an IPv4 address"));
  CHECK_THAT(refusal("10.0.0.1:0", {{"device", "net_null0"}, {"dpdk_isolate", "on"}}),
             has_text("dpdk_isolate=off"));
  CHECK_THAT(refusal("10.0.0.1:0", memif_end("net_memif0", "bsize=512")), has_text("least 1514"));
  CHECK_THAT(refusal("10.0.0.1:0", memif_end("net_memif0", "role=boss")), has_text("role=server"));
  CHECK_THAT(refusal("", {{"dpdk_checksum", "offload"}}), has_text("net_memif cannot"));
  BareTransport local = open_dpdk("");
  CHECK_THAT(std::string(local->resolve("10.0.0.1:5", local.now()).status().message()),
             has_text("set device and dpdk_ip"));
}

cpu_set_t own_cpus() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof(cpus), &cpus);
  return cpus;
}

// Read before any test has started the EAL.
const cpu_set_t kInitialCpus = own_cpus();

TEST_CASE("the caller keeps its CPUs, and is not the main lcore") {
  BareTransport transport = open_dpdk("");
  transport.receive();
  CHECK(fact(transport, "eal_started_by") == "librpc");
  const cpu_set_t cpus = own_cpus();
  CHECK(CPU_EQUAL(&cpus, &kInitialCpus));
  CHECK(rte_lcore_id() != rte_get_main_lcore());
  CHECK(rte_lcore_id() != LCORE_ID_ANY);
}

TEST_CASE("an EAL and ports that the application started are used as they are", "[.own_eal]") {
  std::vector<std::string> arguments = {
      "application",    "--no-pci",
      "--no-huge",      "--no-shconf",
      "--no-telemetry", "--vdev=net_null0,no-rx=1",
      "-m128",          detail::concat("--lcores=0@", sched_getcpu())};
  std::vector<char*> argv;
  argv.reserve(arguments.size());
  for (std::string& argument : arguments) argv.push_back(argument.data());
  REQUIRE(rte_eal_init(static_cast<int>(argv.size()), argv.data()) >= 0);

  BareTransport here = open_dpdk(kHere);
  BareTransport there = open_dpdk(kThere);
  CHECK(fact(here, "eal_started_by") == "application");
  exchange(here, there);

  const SettingTexts probed = {{"device", "net_null0"}, {"dpdk_queues", "1"}};
  for (int use = 0; use < 2; ++use)
    CHECK(fact(open_dpdk("10.0.0.1:0", probed), "driver") == "net_null");
  REQUIRE(rte_eth_dev_is_valid_port(0) != 0);
  REQUIRE(rte_eth_dev_start(0) == 0);
  CHECK_THAT(refusal("10.0.0.1:0", probed), has_text("must leave this port stopped"));
}

}  // namespace
}  // namespace rpc::dpdk
