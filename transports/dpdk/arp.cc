#include "transports/dpdk/arp.h"

#include <rte_arp.h>

#include <algorithm>
#include <bit>

namespace rpc::dpdk {
namespace {

struct ArpHeaders {
  rte_ether_hdr ethernet;
  rte_arp_hdr arp;
};

constexpr Mac kBroadcast = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

}  // namespace

ArpFrame encode(const ArpMessage& message) {
  ArpHeaders headers{};
  headers.ethernet.dst_addr =
      std::bit_cast<rte_ether_addr>(message.is_request ? kBroadcast : message.target_mac);
  headers.ethernet.src_addr = std::bit_cast<rte_ether_addr>(message.sender_mac);
  headers.ethernet.ether_type = RTE_BE16(RTE_ETHER_TYPE_ARP);
  headers.arp.arp_hardware = RTE_BE16(RTE_ARP_HRD_ETHER);
  headers.arp.arp_protocol = RTE_BE16(RTE_ETHER_TYPE_IPV4);
  headers.arp.arp_hlen = sizeof(Mac);
  headers.arp.arp_plen = sizeof(Ip);
  headers.arp.arp_opcode =
      rte_cpu_to_be_16(message.is_request ? RTE_ARP_OP_REQUEST : RTE_ARP_OP_REPLY);
  headers.arp.arp_data.arp_sha = headers.ethernet.src_addr;
  headers.arp.arp_data.arp_sip = message.sender_ip;
  headers.arp.arp_data.arp_tha = std::bit_cast<rte_ether_addr>(message.target_mac);
  headers.arp.arp_data.arp_tip = message.target_ip;
  ArpFrame frame{};
  std::memcpy(frame.data(), &headers, sizeof(headers));
  return frame;
}

std::optional<ArpMessage> decode_arp(Bytes frame) {
  ArpHeaders headers{};
  if (frame.size() < sizeof(headers)) return std::nullopt;
  std::memcpy(&headers, frame.data(), sizeof(headers));
  const rte_arp_hdr& arp = headers.arp;
  const std::uint16_t opcode = rte_be_to_cpu_16(arp.arp_opcode);
  if (headers.ethernet.ether_type != RTE_BE16(RTE_ETHER_TYPE_ARP) ||
      arp.arp_hardware != RTE_BE16(RTE_ARP_HRD_ETHER) ||
      arp.arp_protocol != RTE_BE16(RTE_ETHER_TYPE_IPV4) || arp.arp_hlen != sizeof(Mac) ||
      arp.arp_plen != sizeof(Ip) || (opcode != RTE_ARP_OP_REQUEST && opcode != RTE_ARP_OP_REPLY) ||
      rte_is_valid_assigned_ether_addr(&arp.arp_data.arp_sha) == 0) {
    return std::nullopt;
  }
  return ArpMessage{.is_request = opcode == RTE_ARP_OP_REQUEST,
                    .sender_mac = std::bit_cast<Mac>(arp.arp_data.arp_sha),
                    .sender_ip = arp.arp_data.arp_sip,
                    .target_mac = std::bit_cast<Mac>(arp.arp_data.arp_tha),
                    .target_ip = arp.arp_data.arp_tip};
}

NeighborTable::LookUp NeighborTable::look_up(Ip ip, Time now) {
  if (entries_.size() >= kMaxEntries && !entries_.contains(ip)) {
    absl::erase_if(entries_, [now](const auto& entry) { return is_stale(entry.second, now); });
    if (entries_.size() >= kMaxEntries) return {};
  }
  const auto [found, is_new] = entries_.try_emplace(ip);
  Entry& entry = found->second;
  if (is_new || is_stale(entry, now)) entry = {.since = now, .next_request = now};
  if (entry.mac) return {.mac = entry.mac};

  const LookUp result{.send_request = now >= entry.next_request,
                      .unanswered_for = now - entry.since};
  if (result.send_request)
    entry.next_request = now + std::clamp(result.unanswered_for, kFirstRetry, kLongestRetry);
  return result;
}

void NeighborTable::learn(Ip ip, const Mac& mac, Time now) {
  if (const auto found = entries_.find(ip); found != entries_.end()) {
    found->second.mac = mac;
    found->second.since = now;
  }
}

}  // namespace rpc::dpdk
