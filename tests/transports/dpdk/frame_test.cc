// Headers, checksums and ARP, with no device.
#include <absl/strings/escaping.h>

#include "tests/transports/dpdk/support.h"
#include "transports/dpdk/arp.h"

namespace rpc::dpdk {
namespace {

constexpr Mac kOwnMac = {2, 0, 0, 0, 0, 1};
constexpr Mac kPeerMac = {2, 0, 0, 0, 0, 2};

std::string hex(Bytes bytes) { return absl::BytesToHexString(std::string(as_text(bytes))); }

FrameHeader& header_of(Buffer& frame) { return *reinterpret_cast<FrameHeader*>(frame.data()); }

Buffer make_frame(Bytes payload, const char* peer = "10.0.0.2") {
  Buffer frame(sizeof(FrameHeader) + payload.size());
  const HeaderWriter writer(kOwnMac, {ip("10.0.0.1"), htons(1000)});
  writer.write(header_of(frame), Route::from(Path{kPeerMac, htons(2000), ip(peer)}),
               payload.size());
  std::ranges::copy(payload, frame.begin() + sizeof(FrameHeader));
  return frame;
}

TEST_CASE("a frame has the bytes that the RFCs give it") {
  Buffer frame = make_frame(as_bytes("abc"));
  set_udp_checksum(header_of(frame), as_bytes("abc"), {});
  CHECK(hex(frame) ==
        "0200000000020200000000010800"
        "4502001f00004000401126ca0a0000010a000002"
        "03e807d0000b1bbb"
        "616263");

  const FrameHeader* header = as_datagram(frame);
  REQUIRE(header != nullptr);
  CHECK(to_string(header->destination()) == "10.0.0.2:2000");
  const Path back = header->return_path(7);
  CHECK(Route::from(back) == Route::from(Path{kOwnMac, htons(1000), ip("10.0.0.1"), 7}));
  CHECK(!header->congestion_marked());
  header_of(frame).ip.type_of_service = 0xbb;
  CHECK(header->congestion_marked());
}

TEST_CASE("checksums agree with DPDK's wherever the payload is split") {
  for (std::size_t size = 0; size < 1500; size += size < 8 ? 1 : 97) {
    const Buffer payload = pattern(size, size);
    for (const std::size_t cut : {std::size_t{0}, size / 2, (size + 1) / 2, size}) {
      Buffer frame = make_frame(payload, size % 2 == 0 ? "255.255.255.254" : "10.0.0.2");
      FrameHeader& header = header_of(frame);
      const std::uint16_t expected = rte_ipv4_udptcp_cksum(&header.ip, &header.udp);
      set_udp_checksum(header, Bytes(payload).first(cut), Bytes(payload).subspan(cut));
      CHECK(+header.udp.dgram_cksum == expected);
      CHECK(rte_raw_cksum(&header.ip, sizeof(header.ip)) == 0xffff);
    }
  }
}

TEST_CASE("any flipped bit after the Ethernet addresses gets a frame refused") {
  const Buffer payload = pattern(21, 1);
  Buffer good = make_frame(payload);
  set_udp_checksum(header_of(good), payload, {});
  const auto is_accepted = [](Bytes frame) {
    const FrameHeader* header = as_datagram(frame);
    return header != nullptr && has_valid_ip_checksum(*header) && has_valid_udp_checksum(*header);
  };
  REQUIRE(is_accepted(good));
  for (std::size_t bit = 2 * sizeof(Mac) * 8; bit < good.size() * 8; ++bit) {
    Buffer bad = good;
    bad[bit / 8] ^= std::byte{1} << (bit % 8);
    CHECK(!is_accepted(bad));
  }
}

TEST_CASE("padding is ignored, and cut or fragmented frames are refused") {
  Buffer frame = make_frame(as_bytes("abc"));
  for (std::size_t size = 0; size < frame.size(); ++size) {
    CHECK(as_datagram(Buffer(frame.data(), frame.data() + size)) == nullptr);
  }
  frame.resize(60);
  CHECK(as_text(as_datagram(frame)->payload()) == "abc");
  header_of(frame).ip.fragment_offset = htons(GENERATE(0x2000, 0x0001));
  CHECK(as_datagram(frame) == nullptr);
  CHECK(is_udp_for(frame, ip("10.0.0.2")));
  CHECK(!is_udp_for(frame, ip("10.0.0.3")));
}

TEST_CASE("ARP frames are encoded as RFC 826 says, and only such are decoded") {
  const ArpMessage request{
      .sender_mac = kOwnMac, .sender_ip = ip("10.0.0.1"), .target_ip = ip("10.0.0.2")};
  const ArpFrame frame = encode(request);
  CHECK(hex(Bytes(frame).first(42)) ==
        "ffffffffffff0200000000010806"
        "0001080006040001"
        "0200000000010a000001"
        "0000000000000a000002");
  CHECK(decode_arp(frame) == request);
  const ArpMessage reply{false, kPeerMac, ip("10.0.0.2"), kOwnMac, ip("10.0.0.1")};
  CHECK(decode_arp(encode(reply)) == reply);
  CHECK(hex(Bytes(encode(reply)).first(6)) == "020000000001");

  CHECK(!decode_arp(Bytes(frame).first(41)));
  // From the type to the operation, and the bit that makes the sender a multicast group.
  for (std::size_t index = 12; index <= 22; ++index) {
    ArpFrame bad = frame;
    bad[index] ^= std::byte{0x41};
    CHECK(!decode_arp(bad));
  }
}

TEST_CASE("a neighbour is asked for with back-off, and remembered for a while") {
  NeighborTable table;
  const Ip peer = ip("10.0.0.2");
  std::vector<int> asked_at_ms;
  for (int ms = 0; ms < 1000; ++ms) {
    if (table.look_up(peer, Time(ms * 1ms)).send_request) asked_at_ms.push_back(ms);
  }
  CHECK(asked_at_ms == std::vector{0, 10, 20, 40, 80, 160, 320, 570, 820});

  table.learn(ip("10.0.0.9"), kOwnMac, Time(1s));
  CHECK(table.size() == 1);
  table.learn(peer, kPeerMac, Time(1s));
  CHECK(table.look_up(peer, Time(2s)).mac == kPeerMac);
  const NeighborTable::LookUp later = table.look_up(peer, Time(1s + NeighborTable::kLifetime));
  CHECK((later.send_request && !later.mac));
}

TEST_CASE("the table of neighbours is bounded, and recovers") {
  NeighborTable table;
  for (Ip peer = 0; peer < NeighborTable::kMaxEntries + 10; ++peer) table.look_up(peer, Time());
  CHECK(table.size() == NeighborTable::kMaxEntries);
  CHECK(table.look_up(ip("10.0.0.2"), Time(1min)).send_request);
  CHECK(table.size() == 1);
}

TEST_CASE("the next hop is the peer inside the subnet, and the gateway outside") {
  const Ip own = ip("10.0.0.1");
  const Subnet routed{ip("255.255.255.0"), ip("10.0.0.254")};
  CHECK(routed.next_hop(own, ip("10.0.0.7")) == ip("10.0.0.7"));
  CHECK(routed.next_hop(own, ip("10.0.1.7")) == ip("10.0.0.254"));
  CHECK(!Subnet{routed.mask, 0}.next_hop(own, ip("10.0.1.7")));
  CHECK(Subnet{}.next_hop(own, ip("10.0.1.7")) == ip("10.0.1.7"));
}

}  // namespace
}  // namespace rpc::dpdk
