#include "transports/dpdk/sender.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "lib/base/bytes.h"

namespace rpc::dpdk {

Sender::Sender(const Membership& membership, MbufCache& mbuf_cache, const Params& params)
    : vswitch_(membership.network().vswitch()),
      endpoint_(membership.endpoint()),
      mbuf_cache_(mbuf_cache),
      headers_(membership.network().properties().mac, endpoint_.address),
      max_datagram_bytes_(params.max_datagram_bytes),
      checksum_(params.checksum),
      properties_(membership.network().properties()),
      zero_copy_(membership.network(), params.zero_copy_bytes) {}

inline void Sender::fill(rte_mbuf& frame, const TxPacket& packet, bool is_for_device) {
  // These are read first. After a store they would be read again, since it may alias them.
  const Bytes head = packet.head;
  const std::size_t size = packet.size();
  auto* const header = rte_pktmbuf_mtod(&frame, FrameHeader*);
  auto* const payload = reinterpret_cast<std::byte*>(header + 1);
  frame.pkt_len = frame.data_len = static_cast<std::uint16_t>(sizeof(*header) + size);
  headers_.write(*header, packet.route, size);
  detail::copy_short(head, payload);
  if (size != head.size()) add_body(frame, packet, is_for_device);
  if (checksum_ != Checksum::kNone && is_for_device) add_checksum(frame, packet);
}

inline void Sender::add_body(rte_mbuf& frame, const TxPacket& packet, bool is_for_device) {
  if (is_for_device && zero_copy_.try_attach(packet, frame)) {
    frame.data_len -= packet.body.size();
    ++zero_copy_sends_;
    return;
  }
  const std::size_t offset = sizeof(FrameHeader) + packet.head.size();
  detail::copy_bytes(packet.body, rte_pktmbuf_mtod_offset(&frame, std::byte*, offset));
}

inline std::size_t Sender::send_run(const Link& link, std::span<const TxPacket> packets, Time now) {
  const Mbufs frames = mbuf_cache_.take(packets.size());
  if (frames.empty()) [[unlikely]]
    return 0;
  const bool is_for_device = link.id != VirtualSwitch::kLoopback;
  const TxPacket* packet = packets.data();
  const MemifRings* const rings = link.rings;
  std::uint32_t slot = rings != nullptr ? rings->begin_send() : 0;
  for (rte_mbuf* const frame : frames) {
    // A body is part of a long stream of bytes, which prefetching only slows.
    if (rings != nullptr)
      rings->prefetch_for_send(slot++, sizeof(FrameHeader) + packet->head.size());
    fill(*frame, *packet++, is_for_device);
  }
  const std::optional<std::size_t> taken = vswitch_.transmit(endpoint_, link, frames);
  if (taken > 0U) full_since_ = kNever;
  if (taken == frames.size()) [[likely]]
    return frames.size();

  const Mbufs refused = frames.subspan(taken.value_or(0));
  for (const rte_mbuf* frame : refused) zero_copy_sends_ -= frame->nb_segs - 1;
  free_mbufs(refused);
  if (!taken || !should_drop_on_full_link(now)) return taken.value_or(0);
  drops_ += refused.size();
  return frames.size();
}

std::size_t Sender::send(std::span<const TxPacket> packets, Time now) {
  std::size_t taken = 0;
  while (taken < packets.size()) {
    const std::span<const TxPacket> rest = packets.subspan(taken);
    const LinkId id = rest.front().route.as<Path>().link;
    const Link* link = vswitch_.link(id);
    std::size_t run = 0;
    if (link != nullptr) [[likely]] {
      const std::size_t most = max_bytes_on(*link);
      const std::size_t end = std::min(rest.size(), kBurst);
      while (run < end && rest[run].route.as<Path>().link == id && rest[run].size() <= most) ++run;
    }
    if (run == 0) [[unlikely]] {
      ++drops_;
      ++taken;
      continue;
    }
    const std::size_t sent = send_run(*link, rest.first(run), now);
    taken += sent;
    if (sent < run) break;
  }
  return taken;
}

// A NIC's queue is shared by all peers, and drains while its link is up. A memif ring leads to one
// peer, which may have stopped, so the wait for it is brief, and skipped if there are other links.
[[gnu::noinline]] bool Sender::should_drop_on_full_link(Time now) {
  constexpr Duration kTimeout = std::chrono::milliseconds(100);
  if (properties_.has_wire) return is_link_down_;
  full_since_ = std::min(full_since_, now);
  return !vswitch_.has_one_link() || now - full_since_ > kTimeout;
}

[[gnu::noinline]] void Sender::add_checksum(rte_mbuf& frame, const TxPacket& packet) const {
  FrameHeader& header = *rte_pktmbuf_mtod(&frame, FrameHeader*);
  if (checksum_ == Checksum::kSoftware) return set_udp_checksum(header, packet.head, packet.body);
  frame.l2_len = sizeof(header.ethernet);
  frame.l3_len = sizeof(header.ip);
  frame.ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
  if ((properties_.tx_offloads & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) != 0) {
    frame.ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
    header.ip.hdr_checksum = 0;
  }
  header.udp.dgram_cksum = rte_ipv4_phdr_cksum(&header.ip, frame.ol_flags);
}

void Sender::flush_zero_copy() {
  // IEEE 802 reserves this EtherType for local experiments.
  constexpr rte_be16_t kFillerType = RTE_BE16(0x88b5);
  const Link* link = vswitch_.link(VirtualSwitch::kOnlyLink);
  if (link == nullptr) return;
  vswitch_.reclaim_sent(endpoint_, *link);
  if (!zero_copy_.reap()) return;
  const Mbufs fillers = mbuf_cache_.take(kBurst);
  if (fillers.empty()) return;
  for (rte_mbuf* filler : fillers) {
    filler->pkt_len = filler->data_len = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;
    auto* const header = rte_pktmbuf_mtod(filler, rte_ether_hdr*);
    std::memset(static_cast<void*>(header), 0, filler->data_len);
    header->dst_addr = header->src_addr = std::bit_cast<rte_ether_addr>(properties_.mac);
    header->ether_type = kFillerType;
  }
  free_mbufs(fillers.subspan(vswitch_.transmit(endpoint_, *link, fillers).value_or(0)));
}

}  // namespace rpc::dpdk
