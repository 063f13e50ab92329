#include "transports/verbs/receive_queue.h"

#include <netinet/ip.h>

#include <cstring>

#include "lib/net/socket_address.h"
#include "lib/net/system_error.h"

namespace rpc::verbs {
namespace {

// An IPv4 header takes the second half of the GRH's space, and leaves the first undefined.
constexpr std::size_t kIpv4HeaderOffset = ReceiveQueue::kHeaderBytes - sizeof(ip);

constexpr unsigned kIpv4CongestionMark = 0x03;
// The traffic class straddles the first two bytes.
constexpr unsigned kIpv6CongestionMark = 0x30;
// No byte has this bit, so the mask never matches.
constexpr unsigned kNeverMarked = 0x100;

template <typename Header>
Header read_header(const std::byte* bytes) {
  Header header;
  std::memcpy(&header, bytes, sizeof(header));
  return header;
}

}  // namespace

ReceiveQueue::ReceiveQueue(ibv_qp* pair, CompletionQueue& completions, const BufferRing& buffers,
                           const Identity& self, bool reports_ecn, TransportCounters& counters)
    : pair_(pair),
      completion_queue_(completions),
      buffers_(buffers),
      self_(self),
      counters_(counters),
      ecn_offset_(self.network == Network::kRoceV2Ipv4 ? kIpv4HeaderOffset + 1 : 1),
      ecn_mask_(self.network == Network::kRoceV2Ipv4 ? kIpv4CongestionMark : kIpv6CongestionMark),
      requests_(buffers.count),
      segments_(buffers.count),
      unposted_(buffers.count) {
  if (!reports_ecn) ecn_mask_ = kNeverMarked;
  for (std::uint32_t index = 0; index < buffers.count; ++index) {
    const auto address = reinterpret_cast<std::uintptr_t>(buffers.buffer(index));
    segments_[index] = {.addr = address, .length = buffers.stride_bytes, .lkey = buffers.lkey};
    requests_[index] = {.wr_id = address,
                        .next = (index + 1) % kRepostBatch != 0 ? &requests_[index + 1] : nullptr,
                        .sg_list = &segments_[index],
                        .num_sge = 1};
  }
  repost();
}

void ReceiveQueue::repost() {
  for (; unposted_ >= kRepostBatch; unposted_ -= kRepostBatch) {
    ibv_recv_wr* bad_request = nullptr;
    if (const int error = ibv_post_recv(pair_, &requests_[first_unposted_], &bad_request);
        error != 0) {
      status_.Update(net::system_error(error, "cannot post receive buffers"));
    }
    first_unposted_ += kRepostBatch;
    if (first_unposted_ == buffers_.count) first_unposted_ = 0;
  }
}

void ReceiveQueue::poll() {
  if (unposted_ >= kRepostBatch) repost();
  if (polled_ == kMaxBurst) return;
  const int count = completion_queue_.poll<true>(std::span(completions_).subspan(polled_));
  if (count < 0) return status_.Update(absl::InternalError("cannot poll for receive completions"));
  polled_ += count;
}

Transport::Burst ReceiveQueue::receive() {
  poll();
  const std::uint32_t count = std::exchange(polled_, 0);
  unposted_ += count;
  RxPacket* packet = packets_.data();
  for (const ibv_wc& completion : std::span(completions_.data(), count)) {
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
      ++counters_.receive_errors;
      status_.Update(absl::InternalError(
          detail::concat("a receive failed: ", ibv_wc_status_str(completion.status))));
      break;
    }
    // Skips the empty packets that `SendQueue::signal_all` sends.
    if (completion.byte_len <= kHeaderBytes) [[unlikely]]
      continue;
    const auto* header = reinterpret_cast<const std::byte*>(completion.wr_id);
    packet->data = {header + kHeaderBytes, completion.byte_len - kHeaderBytes};
    packet->handle = reinterpret_cast<std::uintptr_t>(&completion);
    packet->congestion_marked = (ecn_mask_ & ~std::to_integer<unsigned>(header[ecn_offset_])) == 0;
    ++packet;
  }
  return {.packets = {packets_.data(), packet}, .drained = count < kMaxBurst};
}

Peer ReceiveQueue::sender_of(const RxPacket& packet) const {
  const auto& completion = *reinterpret_cast<const ibv_wc*>(packet.handle);
  const std::byte* const header = packet.data.data() - kHeaderBytes;
  const bool is_infiniband = self_.network == Network::kInfiniband;
  Peer peer{.host = {}, .qp_number = completion.src_qp};
  if (is_infiniband) peer.host.lid = completion.slid;
  if ((completion.wc_flags & IBV_WC_GRH) == 0) return is_infiniband ? peer : Peer{};

  peer.host.is_global = 1;
  Gid destination{};
  if (self_.network == Network::kRoceV2Ipv4) {
    const auto ipv4 = read_header<ip>(header + kIpv4HeaderOffset);
    peer.host.gid = net::SocketAddress::from_ipv4(ipv4.ip_src, 0).ip;
    destination = net::SocketAddress::from_ipv4(ipv4.ip_dst, 0).ip;
  } else {
    const auto grh = read_header<ibv_grh>(header);
    peer.host.gid = std::to_array(grh.sgid.raw);
    destination = std::to_array(grh.dgid.raw);
  }
  // A queue pair also receives on its port's other GIDs, whose headers may be of another kind.
  return destination == self_.gid ? peer : Peer{};
}

}  // namespace rpc::verbs
