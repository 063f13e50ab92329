// The peculiarities of real NICs, on doubles of their drivers.
#include "lib/memory/access.h"
#include "lib/memory/buffer_pool.h"
#include "tests/support/body_hold.h"
#include "tests/support/captured_log.h"
#include "tests/transports/dpdk/fake_nic.h"
#include "tests/transports/dpdk/support.h"
#include "transports/dpdk/config.h"
#include "transports/dpdk/nic_drivers.h"
#include "transports/dpdk/transport.h"
#include "transports/dpdk/virtual_switch.h"

namespace rpc::dpdk {
namespace {

absl::StatusOr<std::unique_ptr<Transport>> try_open_on(const FakeNic& nic, std::string_view address,
                                                       SettingTexts given = {}) {
  given.insert({{"device", nic.pci.address}, {"dpdk_descriptors", "128"}});
  std::vector<SettingSpec> specs(setting::kAll.begin(), setting::kAll.end());
  specs.insert(specs.end(), {kDeviceSetting, kMtuSetting});
  Settings settings = must(Settings::load(specs, given));
  return open_transport(address, settings, {&nic.pci, 1});
}

/// The NIC under test, and an endpoint on a plain one at the other end of its wire.
struct Wire {
  explicit Wire(FakeDriver driver) : nic(std::move(driver)) {}
  explicit Wire(std::string_view driver) : Wire(FakeDriver::named(driver)) {}

  BareTransport open(const SettingTexts& settings = {}) const {
    return BareTransport(try_open_on(nic, "10.3.0.1:0", settings));
  }
  std::string refusal(const SettingTexts& settings = {}) const {
    return std::string(try_open_on(nic, "10.3.0.1:0", settings).status().message());
  }

  BareTransport starts_eal = open_dpdk("", {{"dpdk_eal_args", "--no-pci --no-huge"}});
  FakeNic nic;
  FakeNic far_nic{FakeDriver::named("net_plain")};
  BareTransport peer{try_open_on(far_nic, "10.3.0.2:0", {{"mtu", "2500"}, {"dpdk_queues", "1"}})};
};

/// A route that needs no ARP. The doubles ignore MAC addresses.
Route direct_route(const char* host, const BareTransport& to) {
  const auto port =
      static_cast<std::uint16_t>(std::stoi(to.address().substr(to.address().find(':') + 1)));
  return Route::from(Path{{}, rte_cpu_to_be_16(port), ip(host), VirtualSwitch::kOnlyLink});
}

/// Sends a fragment of a large message, and says whether the NIC read it from its msgbuf.
bool lends_body(BareTransport& from, BareTransport& to) {
  const auto pool = detail::BufferPool::create(8 << 20, {}, from.operator->());
  const Buffer datagram = pattern(1400, 3);
  const MsgBuf body = detail::copy_anywhere(pool.get(), Bytes(datagram).subspan(40));
  const TxPacket packet{route_to(from, to), Bytes(datagram).first(40), body.bytes(),
                        test::hold_of(body), true};
  const std::uint64_t before = from->counters().zero_copy_sends;
  REQUIRE(from->send({&packet, 1}, from.now()) == 1);
  REQUIRE(test::same_bytes(to.await(1).front().data, datagram));
  from.receive();
  const bool was_lent = from->counters().zero_copy_sends > before;
  CHECK(fact(from, "zero_copy") == (was_lent ? "dma" : "off"));
  return was_lent;
}

TEST_CASE("a lone frame is seen at once, before a sleep and after it", "[.nic]") {
  const std::string driver = GENERATE("net_i40e", "net_iavf", "net_ice");
  CAPTURE(driver);
  Wire wire(driver);
  BareTransport own = wire.open();
  const Route route = direct_route("10.3.0.1", own);
  for (std::size_t frames = 0; frames < 4;) {
    wire.peer.send(route, as_bytes("spinning"));
    REQUIRE(own.receive() == ++frames);
    REQUIRE(own->prepare_to_wait(own.now()) > Duration::zero());
    wire.peer.send(route, as_bytes("asleep"));
    CHECK(test::is_readable(own->wait_fd()) == (driver == "net_ice"));
    REQUIRE(own.receive() == ++frames);
  }
  own.arrivals.clear();
  // ARP comes by the shared queue, on which nobody ever sleeps.
  exchange(wire.peer, own);
  CHECK(fact(own, "sleep") == (driver == "net_ice" ? "rx_interrupt" : "back_off"));
}

TEST_CASE("a device whose MTU is under 1500 opens with that MTU", "[.nic]") {
  Wire wire("net_gve");
  wire.nic.driver.max_mtu = 1460;
  CHECK_THAT(wire.refusal({{"mtu", "1500"}}), has_text("takes at most 1460"));
  const bool is_lowered = GENERATE(false, true);
  BareTransport own = wire.open(is_lowered ? SettingTexts{{"mtu", "1000"}} : SettingTexts{});
  CHECK(own.max_bytes() == (is_lowered ? 972 : 1432));
  exchange(wire.peer, own, own.max_bytes());
}

TEST_CASE("jumbo frames reach a device that must be told its MTU", "[.nic]") {
  Wire wire(GENERATE("net_ena", "net_gve", "net_mana", "net_netvsc"));
  BareTransport own = wire.open({{"mtu", "2500"}});
  wire.peer.send(direct_route("10.3.0.1", own), pattern(2472));
  CHECK(own.receive() == 1);
}

TEST_CASE("netvsc is not attached anew for the MTU that it has", "[.nic]") {
  Wire wire("net_netvsc");
  BareTransport own = wire.open();
  CHECK(!wire.nic.was_told_mtu);
  exchange(wire.peer, own, 1472);
}

TEST_CASE("mana takes its whole port, with one queue and no lent bodies", "[.nic]") {
  Wire wire("net_mana");
  wire.nic.is_held_by_kernel = true;
  CHECK_THAT(wire.refusal(), has_text("ip link set NAME down"));
  CHECK_THAT(wire.refusal(), !has_text("leave this port stopped"));
  wire.nic.is_held_by_kernel = false;

  BareTransport own = wire.open({{"dpdk_queues", GENERATE("9", "8")}});
  BareTransport second = wire.open();
  CHECK(fact(own, "isolated") == "off");
  CHECK(fact(own, "queues") == "1");
  exchange(wire.peer, own);
  exchange(second, wire.peer);
  CHECK(!lends_body(own, wire.peer));
}

TEST_CASE("mlx4 steers by rules with its MAC, and leaves the rest to the kernel", "[.veth]") {
  FakeDriver mlx4 = FakeDriver::named("net_mlx4");
  mlx4.interface = "small";
  Wire wire(mlx4);
  BareTransport own(try_open_on(wire.nic, ""));
  CHECK(fact(own, "isolated") == "on");
  CHECK(fact(own, "steering") == "rte_flow");
  CHECK(fact(own, "zero_copy") == "off");
  CHECK(own.max_bytes() == 1372);
  const Route back = deliver(wire.peer, direct_route("10.8.2.1", own), own, pattern(1372)).from;
  deliver(own, back, wire.peer, pattern(1372));
  wire.peer.send(direct_route("10.8.2.9", own), as_bytes("not for librpc"));
  CHECK(wire.nic.frames_for_kernel == 1);
}

TEST_CASE("a driver that refuses a MAC in its rules steers too", "[.nic]") {
  Wire wire("net_ixgbe");
  BareTransport own = wire.open();
  CHECK(fact(own, "steering") == "rte_flow");
  exchange(wire.peer, own);
}

TEST_CASE("a port gets the offloads that it uses, and its fast transmit path", "[.nic]") {
  struct Case {
    std::string driver;
    SettingTexts settings;
    std::string offloads;
    bool is_vector;
  };
  const std::string checksums = "IPV4_CKSUM UDP_CKSUM ";
  const std::vector<Case> cases = {
      {"net_ice", {}, checksums + "MBUF_FAST_FREE", true},
      {"net_iavf",
       {},
       checksums + (kIavfVectorizesChecksums ? "MBUF_FAST_FREE" : "MULTI_SEGS"),
       kIavfVectorizesChecksums},
      {"net_iavf", {{"dpdk_checksum", "software"}}, "MBUF_FAST_FREE", true},
      {"net_ice", {{"mtu", "2500"}}, checksums + "MULTI_SEGS", false},
      {"net_ice", {{"dpdk_zero_copy_bytes", "1024"}}, checksums + "MULTI_SEGS", false},
      {"net_i40e", {}, checksums + "MULTI_SEGS", false},
      {"net_i40e", {{"dpdk_checksum", "software"}}, "MBUF_FAST_FREE", true},
      {"net_ixgbe", {{"dpdk_checksum", "none"}}, "none", true},
      {"net_ena", {}, checksums + "MULTI_SEGS", false},
      {"net_ena", {{"dpdk_zero_copy_bytes", "0"}}, checksums + "MBUF_FAST_FREE", false}};
  for (const Case& each : cases) {
    CAPTURE(each.driver, each.offloads);
    Wire wire(each.driver);
    BareTransport own = wire.open(each.settings);
    CHECK(fact(own, "tx_offloads") == each.offloads);
    CHECK(wire.nic.uses_vector_transmit() == each.is_vector);
    const bool has_chains = each.offloads.ends_with("MULTI_SEGS");
    CHECK(lends_body(own, wire.peer) == has_chains);
    // A later endpoint makes do with what the port has.
    BareTransport later = wire.open({{"dpdk_checksum", "offload"}, {"dpdk_zero_copy_bytes", "1"}});
    CHECK(lends_body(later, wire.peer) == has_chains);
  }
}

TEST_CASE("regions are mapped past the EAL's 128 lists, and vfio's limit is reported", "[.nic]") {
  Wire wire("net_plain");
  BareTransport own = wire.open();
  const test::CapturedLog log;
  {
    const MappedPages pages(own, 300);
    CHECK(pages.count() == 256);
  }
  const std::string text = log.text();
  CHECK_THAT(text, has_text("some large sends are copied"));
  CHECK(text.find("copied") == text.rfind("copied"));
  CHECK(lends_body(own, wire.peer));
}

TEST_CASE("a link that goes down is reported once, blocks nothing, and comes back", "[.nic]") {
  Wire wire("net_plain");
  wire.nic.link_is_up = false;
  CHECK_THAT(wire.refusal({{"dpdk_link_wait_ms", "0"}}), has_text("is down; check its cable"));
  wire.nic.link_is_up = true;
  BareTransport own = wire.open();
  BareTransport beside = wire.open();
  exchange(own, wire.peer);
  const Route route = route_to(own, wire.peer);

  wire.nic.link_is_up = false;
  const Time start = own.now();
  own->receive(start + 300ms);
  CHECK_THAT(std::string(own->take_fault().message()), has_text("went down"));
  own->receive(start + 600ms);
  CHECK(!own->has_fault());
  CHECK_THAT(std::string(own->resolve(wire.peer.address(), start).status().message()),
             has_text("went down"));
  for (int sent = 0; sent < 130; ++sent) REQUIRE(own.send(route, as_bytes("lost")));
  CHECK(own->counters().send_drops == 2);
  exchange(own, beside);

  wire.nic.link_is_up = true;
  exchange(own, wire.peer);
  CHECK(!own->has_fault());
}

}  // namespace
}  // namespace rpc::dpdk
