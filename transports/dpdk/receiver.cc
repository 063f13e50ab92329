#include "transports/dpdk/receiver.h"

#include "lib/base/text.h"

namespace rpc::dpdk {

void Receiver::poll_into_backlog() {
  VirtualSwitch::MbufArray space;
  const std::size_t count = network_.vswitch().receive(endpoint_, space, true).count;
  if (count != 0) endpoint_.backlog.enqueue({space.data(), count});
}

// Other hosts' traffic and other protocols are normal on a link, and are not counted.
void Receiver::reject(rte_mbuf* frame, const FrameHeader* header, Time now) {
  VirtualSwitch& vswitch = network_.vswitch();
  LocalEndpoint* const owner = header != nullptr ? vswitch.find(header->destination()) : nullptr;
  if (owner != nullptr && owner != &endpoint_) return vswitch.forward(*owner, {&frame, 1});

  if (header == nullptr) network_.on_other_frame(endpoint_, bytes_of(*frame));
  if (is_udp_for(bytes_of(*frame), endpoint_.address.ip)) ++errors_;
  if (owner != nullptr && checksum_log_.allow(now)) {
    detail::log(detail::LogLevel::kWarning,
                detail::concat("dropped a datagram with a bad checksum from ",
                               format_ip(header->ip.src_addr), "; if it came through a veth, run ",
                               "`ethtool -K INTERFACE tx off` on the sender's end"));
  }
  rte_pktmbuf_free(frame);
}

}  // namespace rpc::dpdk
