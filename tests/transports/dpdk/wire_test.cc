// Real drivers, on the networks that in_namespace.sh and in_guest.sh make.
#include <fcntl.h>
#include <sched.h>

#include <cstdlib>

#include "lib/base/file_descriptor.h"
#include "lib/memory/access.h"
#include "lib/memory/buffer_pool.h"
#include "tests/support/body_hold.h"
#include "tests/transports/dpdk/support.h"

namespace rpc::dpdk {
namespace {

void shell(const char* command) {
  REQUIRE(std::system(command) == 0);  // NOLINT(concurrency-mt-unsafe,bugprone-command-processor)
}

BareTransport open_udp(std::string_view address, const SettingTexts& settings = {}) {
  return BareTransport(test::open_transport("udp", address, settings));
}

SettingTexts on_veth(SettingTexts more = {}) {
  more["device"] = "net_af_packet0,iface=port";
  return more;
}

TEST_CASE("the kernel and a dpdk endpoint find each other by ARP", "[.veth]") {
  BareTransport kernel = open_udp("10.8.0.1:0");
  BareTransport dpdk = open_dpdk("10.8.0.2:0", on_veth());
  CHECK(fact(dpdk, "checksum") == "software");
  CHECK(fact(dpdk, "interface") == "port");
  CHECK(dpdk->info().link_gbps == 0);
  shell("ip neighbour flush all");
  exchange(kernel, dpdk);
  exchange(dpdk, kernel);

  BareTransport second = open_dpdk(":0", on_veth({{"dpdk_ip", "10.8.0.3"}}));
  exchange(kernel, second);
  exchange(dpdk, second);
}

TEST_CASE("a peer outside the subnet is reached through the gateway", "[.veth]") {
  BareTransport far = open_udp("10.8.1.1:0");
  BareTransport stranded = open_dpdk(":0", on_veth({{"dpdk_ip", "10.8.0.2/24"}}));
  CHECK_THAT(std::string(stranded->resolve(far.address(), far.now()).status().message()),
             has_text("set dpdk_gateway"));
  BareTransport routed = open_dpdk("10.8.0.2:0", on_veth({{"dpdk_gateway", "10.8.0.1"}}));
  exchange(routed, far);
}

TEST_CASE("on a wire, only the endpoints of this process are on this host", "[.veth]") {
  BareTransport dpdk = open_dpdk("10.8.0.2:0", on_veth({{"dpdk_gateway", "10.8.0.1"}}));
  BareTransport beside = open_dpdk("10.8.0.3:0", on_veth());
  CHECK(share_a_host(dpdk, beside));
  BareTransport neighbor = open_udp("10.8.0.1:0");
  CHECK(!share_a_host(dpdk, neighbor));
  CHECK(!share_a_host(neighbor, dpdk));
  BareTransport far = open_udp("10.8.1.1:0");
  CHECK(!share_a_host(dpdk, far));
}

TEST_CASE("jumbo frames pass both ways", "[.veth]") {
  CHECK_THAT(refusal("10.8.0.2:0", on_veth({{"mtu", "9001"}})), has_text("ip link set port mtu"));
  BareTransport kernel = open_udp("10.8.0.1:0", {{"mtu", "9000"}});
  BareTransport dpdk = open_dpdk("10.8.0.2:0", on_veth({{"mtu", "9000"}}));
  exchange(dpdk, kernel, 8972);
}

TEST_CASE("ECT is sent and CE is read", "[.veth]") {
  BareTransport kernel = open_udp("10.8.0.1:4000");
  BareTransport marked_kernel = open_udp("10.8.0.1:4001");
  BareTransport dpdk = open_dpdk("10.8.0.2:4000", on_veth());
  BareTransport marked_dpdk = open_dpdk("10.8.0.2:4001", on_veth());
  const auto arrives_marked = [](BareTransport& from, BareTransport& to) {
    return deliver(from, route_to(from, to), to, pattern(50)).congestion_marked;
  };
  CHECK(!arrives_marked(dpdk, kernel));
  CHECK(arrives_marked(dpdk, marked_kernel));
  CHECK(!arrives_marked(kernel, dpdk));
  CHECK(arrives_marked(kernel, marked_dpdk));
}

TEST_CASE("a bad checksum or an unknown port is counted and dropped", "[.veth]") {
  BareTransport kernel = open_udp("10.8.0.1:0");
  BareTransport dpdk = open_dpdk("10.8.0.2:0", on_veth());
  exchange(kernel, dpdk);
  const auto requires_errors = [&](std::uint64_t errors) {
    REQUIRE(eventually(
        [&] { return dpdk.receive() > 0 || dpdk->counters().receive_errors == errors; }));
    REQUIRE(dpdk.arrivals.empty());
  };
  kernel.send(*must(kernel->resolve("10.8.0.2:5", kernel.now())), pattern(50));
  requires_errors(1);
  // With offload, a veth leaves the checksum unfinished.
  shell("ethtool -K kernel tx on >/dev/null");
  kernel.send(route_to(kernel, dpdk), pattern(50));
  shell("ethtool -K kernel tx off >/dev/null");
  requires_errors(2);
}

// The rule of the first endpoint is seen to work: frames for it are not passed through its inbox,
// which is too small for them, while the others poll.
void check_steering_on_tap(bool has_flows) {
  const SettingTexts tap = {
      {"device", "net_tap0,iface=tap0"}, {"dpdk_queues", "3"}, {"dpdk_descriptors", "128"}};
  std::array ends = {open_dpdk("10.7.0.2:0", tap), open_dpdk("10.7.0.2:0", tap),
                     open_dpdk("10.7.0.2:0", tap)};
  shell("ip address add 10.7.0.1/24 dev tap0");
  CHECK(fact(ends[0], "steering") == (has_flows ? "rte_flow" : "software"));
  CHECK(fact(ends[1], "queue") == (has_flows ? "2" : "0"));
  CHECK(fact(ends[2], "steering") == "software");
  CHECK(fact(ends[0], "checksum") == "offload");
  BareTransport kernel = open_udp("10.7.0.1:0");
  for (BareTransport& end : ends) {
    exchange(end, kernel, 101);
    exchange(kernel, end, 1472);
  }

  constexpr std::size_t kFrames = 100;
  const Route route = route_to(kernel, ends[0]);
  for (std::size_t sent = 0; sent < kFrames; ++sent) kernel.send(route, pattern(50));
  exchange(kernel, ends[2]);
  const auto overruns = [&] { return ends[0]->counters().receive_overruns; };
  REQUIRE(eventually([&] { return ends[0].receive() + overruns() == kFrames; }));
  CHECK((overruns() == 0) == has_flows);
}

TEST_CASE("on tap with one queue, software steers each frame", "[.tap_fallback]") {
  check_steering_on_tap(false);
}

// It has the default number of queues, which is more than this driver survives.
TEST_CASE("a tap that goes down is reported, and works again once it is up", "[.tap_fallback]") {
  BareTransport dpdk = open_dpdk("10.7.1.2:0", {{"device", "net_tap1,iface=tap1"}});
  shell("ip address add 10.7.1.1/24 dev tap1");
  BareTransport kernel = open_udp("10.7.1.1:0");
  exchange(dpdk, kernel);

  shell("ip link set tap1 down");
  REQUIRE(eventually([&] { return dpdk.receive() > 0 || dpdk->has_fault(); }));
  CHECK_THAT(std::string(dpdk->take_fault().message()), has_text("net_tap1 went down"));
  CHECK(absl::IsUnavailable(dpdk->resolve(kernel.address(), dpdk.now()).status()));

  shell("ip link set tap1 up");
  REQUIRE(eventually([&] { return dpdk->resolve(kernel.address(), dpdk.now()).ok(); }));
  exchange(dpdk, kernel);
}

TEST_CASE("on tap, rte_flow steers until the queues run out", "[.guest]") {
  check_steering_on_tap(true);
}

TEST_CASE("an isolated port leaves ARP and all other traffic to the kernel", "[.guest]") {
  const auto enter = [](const net::FileDescriptor& space) {
    REQUIRE(setns(space.get(), CLONE_NEWNET) == 0);
  };
  const net::FileDescriptor home(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
  enter(net::FileDescriptor(open("/run/netns/far", O_RDONLY | O_CLOEXEC)));
  BareTransport far = open_udp("10.6.0.2:0");
  enter(home);

  const SettingTexts shared = {{"device", "net_tap0,remote=shared"}, {"dpdk_queues", "2"}};
  BareTransport dpdk = open_dpdk("", shared);
  BareTransport without_queue = open_dpdk("", shared);
  BareTransport kernel = open_udp("10.6.0.1:0");
  CHECK(fact(dpdk, "isolated") == "on");
  CHECK_THAT(dpdk.address(), has_text("10.6.0.1:"));
  exchange(dpdk, far);
  exchange(far, without_queue);
  exchange(far, kernel);
  CHECK_THAT(refusal(kernel.address(), shared), has_text("choose another port"));
  CHECK_THAT(refusal("10.6.0.9:0", shared), has_text("ip address add 10.6.0.9/24 dev shared"));
}

void check_zero_copy(BareTransport& from, BareTransport& to) {
  CHECK(fact(from, "zero_copy") == "dma");
  const Route route = route_to(from, to);
  // More than the EAL has memseg lists.
  const MappedPages others(from, 140);
  CHECK(others.count() == 140);
  const auto pool = detail::BufferPool::create(16 << 20, {}, from.operator->());
  const MsgBuf buffer = detail::Access::adopt(pool->allocate(4096), 4096);
  detail::Block* block = detail::Access::block_of(buffer);
  const Buffer datagram = pattern(1400, 3);
  std::ranges::copy(datagram, block->data);
  const auto send = [&] {
    const Bytes bytes(block->data, datagram.size());
    const TxPacket packet{route, bytes.first(33), bytes.subspan(33), test::hold_of(buffer), true};
    REQUIRE(from->send({&packet, 1}, from.now()) == 1);
  };

  send();
  CHECK(from->counters().zero_copy_sends == 1);
  REQUIRE(eventually([&] { return to.receive() > 0; }));
  CHECK(test::same_bytes(std::exchange(to.arrivals, {}).front().data, datagram));
  // With no further traffic, the body still comes back.
  CHECK(eventually([&] { return from.receive() == 0 && block->references == 1; }));
  send();
  from->quiesce();
  CHECK(block->references == 1);
  REQUIRE(eventually([&] { return to.receive() > 0; }));
  to.arrivals.clear();
}

Duration fall_asleep(BareTransport& sleeper) {
  Duration limit{};
  REQUIRE(eventually([&] {
    sleeper.receive();
    limit = sleeper->prepare_to_wait(sleeper.now() + 1h);
    return limit > 0s && !test::is_readable(sleeper->wait_fd());
  }));
  return limit;
}

TEST_CASE("NICs send from msgbufs, and interrupt a sleeper", "[.guest]") {
  BareTransport virtio = open_dpdk("10.5.0.1:0", {{"device", "00:10.0"}});
  BareTransport e1000e = open_dpdk("10.5.0.2:0", {{"device", "00:11.0"}});
  CHECK(fact(virtio, "eal_hugepages") == "on");
  CHECK(fact(e1000e, "checksum") == "offload");
  CHECK(virtio->info().link_gbps == 0);
  CHECK(fact(virtio, "mtu") == "1460");
  exchange(virtio, e1000e);

  const Route route = route_to(e1000e, virtio);
  fall_asleep(virtio);
  e1000e.send(route, as_bytes("wake"));
  CHECK(test::is_readable(virtio->wait_fd(), test::kPatience));
  REQUIRE(eventually([&] { return virtio.receive() == 1; }));
  virtio.arrivals.clear();
  CHECK(fall_asleep(virtio) == 100ms);
  // Its driver accepts interrupts, but raises none.
  CHECK(fall_asleep(e1000e) == 4ms);

  check_zero_copy(virtio, e1000e);
  check_zero_copy(e1000e, virtio);
}

}  // namespace
}  // namespace rpc::dpdk
