// Ethernet, IPv4 and UDP headers: how they are written and checked.
#pragma once

#include <netinet/in.h>
#include <rte_byteorder.h>
#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_udp.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "lib/base/bytes.h"
#include "librpc/transport.h"
#include "librpc/types.h"

namespace rpc::dpdk {

using Mac = std::array<std::uint8_t, RTE_ETHER_ADDR_LEN>;
/// IP addresses and UDP ports are in network byte order throughout this transport.
using Ip = rte_be32_t;

struct Address {
  Ip ip = 0;
  rte_be16_t port = 0;

  bool operator==(const Address&) const = default;
};

/// Identifies a link for as long as it is part of the switch: see virtual_switch.h.
using LinkId = std::uint32_t;

/// What a `Route` holds.
struct Path {
  /// The MAC address of the next hop.
  Mac mac{};
  rte_be16_t port = 0;
  Ip ip = 0;
  LinkId link = 0;
};

std::string format_mac(const Mac& mac);
std::string format_ip(Ip ip);
std::string to_string(const Address& address);
inline bool is_loopback(Ip ip) {
  return rte_be_to_cpu_32(ip) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

struct FrameHeader {
  rte_ether_hdr ethernet;
  rte_ipv4_hdr ip;
  rte_udp_hdr udp;

  Address destination() const { return {ip.dst_addr, udp.dst_port}; }
  bool congestion_marked() const {
    return (ip.type_of_service & RTE_IPV4_HDR_ECN_MASK) == RTE_IPV4_HDR_ECN_CE;
  }
  /// Uses the length in the UDP header, since a NIC pads short frames.
  Bytes payload() const {
    return {reinterpret_cast<const std::byte*>(this + 1),
            rte_be_to_cpu_16(udp.dgram_len) - sizeof(udp)};
  }
  Path return_path(LinkId link) const {
    Path path{.port = udp.src_port, .ip = ip.src_addr, .link = link};
    std::memcpy(path.mac.data(), &ethernet.src_addr, path.mac.size());
    return path;
  }
};
static_assert(sizeof(FrameHeader) == 42);

/// What a datagram takes of the MTU besides its payload.
inline constexpr std::size_t kIpAndUdpBytes = sizeof(rte_ipv4_hdr) + sizeof(rte_udp_hdr);

/// The ones' complement sum of a header with no options.
inline std::uint16_t sum_of(const rte_ipv4_hdr& ip) {
  const auto word = [&ip](std::size_t index) -> std::uint64_t {
    return detail::load<std::uint32_t>(reinterpret_cast<const std::byte*>(&ip) + 4 * index);
  };
  const std::uint64_t sum = word(0) + word(1) + word(2) + word(3) + word(4);
  return __rte_raw_cksum_reduce(static_cast<std::uint32_t>((sum >> 16) + (sum & 0xffff)));
}

/// Returns the header if `frame` is a whole UDP datagram over IPv4 with no VLAN tag or IP option,
/// and otherwise null. Checksums are not verified.
inline const FrameHeader* as_datagram(Bytes frame) {
  if (frame.size() < sizeof(FrameHeader)) return nullptr;
  const auto* header = reinterpret_cast<const FrameHeader*>(frame.data());
  constexpr rte_be16_t kFragmentBits = RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK);
  const std::size_t ip_bytes = rte_be_to_cpu_16(header->ip.total_length);
  const bool valid =
      header->ethernet.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
      header->ip.version_ihl == RTE_IPV4_VHL_DEF && header->ip.next_proto_id == IPPROTO_UDP &&
      (header->ip.fragment_offset & kFragmentBits) == 0 && ip_bytes >= kIpAndUdpBytes &&
      ip_bytes <= frame.size() - sizeof(rte_ether_hdr) &&
      ip_bytes == rte_be_to_cpu_16(header->udp.dgram_len) + sizeof(rte_ipv4_hdr);
  return valid ? header : nullptr;
}

/// Whether a frame that `as_datagram` refused claims to be UDP for `ip`.
bool is_udp_for(Bytes frame, Ip ip);

inline bool has_valid_ip_checksum(const FrameHeader& header) { return sum_of(header.ip) == 0xffff; }
/// Zero means that the sender computed none, which IPv4 allows.
inline bool has_valid_udp_checksum(const FrameHeader& header) {
  return header.udp.dgram_cksum == 0 || rte_ipv4_udptcp_cksum_verify(&header.ip, &header.udp) == 0;
}

/// Fills in the UDP checksum of a datagram whose payload is `head` and then `body`.
void set_udp_checksum(FrameHeader& header, Bytes head, Bytes body);

/// Writes the headers of one endpoint's datagrams: ECN-capable, not to be fragmented, and with no
/// UDP checksum.
class HeaderWriter {
 public:
  HeaderWriter(const Mac& mac, const Address& address);

  void write(FrameHeader& header, const Route& route, std::size_t payload_bytes) const {
    // The fields are read one by one, since a copy of the Path would go through the stack.
    const std::byte* const path = route.bytes.data();
    const auto ip = detail::load<Ip>(path + offsetof(Path, ip));
    const auto port = detail::load<rte_be16_t>(path + offsetof(Path, port));
    const auto udp_bytes = static_cast<std::uint16_t>(sizeof(rte_udp_hdr) + payload_bytes);
    const rte_be16_t ip_bytes = rte_cpu_to_be_16(udp_bytes + sizeof(rte_ipv4_hdr));
    // The first store overruns the MAC address by two bytes, which the second replaces.
    auto* const bytes = reinterpret_cast<std::byte*>(&header);
    detail::store(bytes, detail::load<std::uint64_t>(path + offsetof(Path, mac)));
    std::memcpy(bytes + sizeof(Mac), &template_.ethernet.src_addr, sizeof(header) - sizeof(Mac));
    header.ip.total_length = ip_bytes;
    header.ip.dst_addr = ip;
    header.ip.hdr_checksum =
        ~__rte_raw_cksum_reduce(template_sum_ + ip_bytes + (ip >> 16) + (ip & 0xffff));
    header.udp.dst_port = port;
    header.udp.dgram_len = rte_cpu_to_be_16(udp_bytes);
  }

 private:
  FrameHeader template_{};
  std::uint32_t template_sum_;
};

}  // namespace rpc::dpdk
