// Turns one endpoint's datagrams into frames and sends them.
#pragma once

#include <span>

#include "librpc/transport.h"
#include "transports/dpdk/body_lender.h"
#include "transports/dpdk/network.h"
#include "transports/dpdk/spare_frames.h"

namespace rpc::dpdk {

enum class Checksum : std::uint8_t { kNone, kSoftware, kOffload };

class Sender {
 public:
  struct Choices {
    std::size_t max_datagram_bytes = 0;
    Checksum checksum = Checksum::kNone;
    std::size_t zero_copy_bytes = 0;
  };
  Sender(const Membership& membership, SpareFrames& spares, const Choices& choices);

  /// As `Transport::send`. It needs a pass.
  std::size_t send(std::span<const TxPacket> packets, Time now);

  /// Drivers free sent frames only as they send more, so this sends fillers, which are addressed to
  /// the port itself and go no further than the switch. It needs a pass.
  void push_out_loans();

  /// While the link is down, what its queue has no room for is dropped.
  void set_link_down(bool is_down) { is_link_down_ = is_down; }

  BodyLender& lender() { return lender_; }
  const BodyLender& lender() const { return lender_; }
  std::uint64_t drops() const { return drops_; }
  std::uint64_t zero_copy_sends() const { return zero_copy_sends_; }

 private:
  /// Sends packets that share a link, and returns how many were taken.
  std::size_t send_run(const Link& link, std::span<const TxPacket> packets, Time now);
  void fill(rte_mbuf& frame, const TxPacket& packet, bool is_for_device);
  void add_checksum(rte_mbuf& frame, const TxPacket& packet) const;
  bool gives_up_on_full_link(Time now);
  std::size_t max_bytes_on(const Link& link) const {
    return std::min<std::size_t>(max_datagram_bytes_, link.max_datagram_bytes);
  }

  Switchboard& switchboard_;
  Station& station_;
  SpareFrames& spares_;
  const HeaderWriter headers_;
  const std::size_t max_datagram_bytes_;
  const Checksum checksum_;
  const Abilities& abilities_;
  BodyLender lender_;
  /// When the link began to refuse frames.
  Time full_since_ = kNever;
  bool is_link_down_ = false;
  std::uint64_t drops_ = 0;
  std::uint64_t zero_copy_sends_ = 0;
};

}  // namespace rpc::dpdk
