#include "transports/dpdk/frame.h"

#include <absl/strings/str_format.h>
#include <netinet/ip.h>

#include "lib/net/socket_address.h"

namespace rpc::dpdk {

std::string format_mac(const Mac& mac) {
  return absl::StrFormat("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3], mac[4],
                         mac[5]);
}

std::string format_ip(Ip ip) { return net::SocketAddress::from_ipv4({ip}, 0).host(); }

std::string to_string(const Address& address) {
  return net::to_string(
      net::SocketAddress::from_ipv4({address.ip}, rte_be_to_cpu_16(address.port)));
}

bool is_udp_for(Bytes frame, Ip ip) {
  if (frame.size() < offsetof(FrameHeader, udp)) return false;
  const auto* header = reinterpret_cast<const FrameHeader*>(frame.data());
  return header->ethernet.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
         header->ip.next_proto_id == IPPROTO_UDP && header->ip.dst_addr == ip;
}

void set_udp_checksum(FrameHeader& header, Bytes head, Bytes body) {
  header.udp.dgram_cksum = 0;
  std::uint16_t body_sum = rte_raw_cksum(body.data(), body.size());
  // After an odd number of bytes, each byte of the body is in the other half of its word.
  if (head.size() % 2 != 0) body_sum = rte_bswap16(body_sum);
  const std::uint32_t sum = rte_ipv4_phdr_cksum(&header.ip, 0) +
                            rte_raw_cksum(&header.udp, sizeof(header.udp)) +
                            rte_raw_cksum(head.data(), head.size()) + body_sum;
  const std::uint16_t checksum = ~__rte_raw_cksum_reduce(sum);
  header.udp.dgram_cksum = checksum == 0 ? 0xffff : checksum;
}

HeaderWriter::HeaderWriter(const Mac& mac, const Address& address) {
  std::memcpy(&template_.ethernet.src_addr, mac.data(), mac.size());
  template_.ethernet.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);
  template_.ip.version_ihl = RTE_IPV4_VHL_DEF;
  template_.ip.type_of_service = IPTOS_ECN_ECT0;
  template_.ip.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG);
  template_.ip.time_to_live = IPDEFTTL;
  template_.ip.next_proto_id = IPPROTO_UDP;
  template_.ip.src_addr = address.ip;
  template_.udp.src_port = address.port;
  template_sum_ = sum_of(template_.ip);
}

}  // namespace rpc::dpdk
