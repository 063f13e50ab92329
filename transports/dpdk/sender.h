// Turns one endpoint's datagrams into frames and sends them.
#pragma once

#include <span>

#include "librpc/transport.h"
#include "transports/dpdk/mbuf_cache.h"
#include "transports/dpdk/network.h"
#include "transports/dpdk/zero_copy_tx.h"

namespace rpc::dpdk {

enum class Checksum : std::uint8_t { kNone, kSoftware, kOffload };

class Sender {
 public:
  struct Params {
    std::size_t max_datagram_bytes = 0;
    Checksum checksum = Checksum::kNone;
    std::size_t zero_copy_bytes = 0;
  };
  Sender(const Membership& membership, MbufCache& mbuf_cache, const Params& params);

  /// As `Transport::send`. Needs the read lock.
  std::size_t send(std::span<const TxPacket> packets, Time now);

  /// Makes the PMD free the zero-copy mbufs that it has sent. Most PMDs do so only as they send
  /// more, so this sends filler frames. They are addressed to the port itself, and so go no further
  /// than the Ethernet switch. Needs the read lock.
  void flush_zero_copy();

  /// While the link is down, packets that do not fit the transmit queue are dropped.
  void set_link_down(bool is_down) { is_link_down_ = is_down; }

  ZeroCopyTx& zero_copy() { return zero_copy_; }
  const ZeroCopyTx& zero_copy() const { return zero_copy_; }
  std::uint64_t drops() const { return drops_; }
  std::uint64_t zero_copy_sends() const { return zero_copy_sends_; }

 private:
  /// Sends packets that share a link, and returns how many were taken.
  std::size_t send_run(const Link& link, std::span<const TxPacket> packets, Time now);
  void fill(rte_mbuf& frame, const TxPacket& packet, bool is_for_device);
  void add_body(rte_mbuf& frame, const TxPacket& packet, bool is_for_device);
  void add_checksum(rte_mbuf& frame, const TxPacket& packet) const;
  bool should_drop_on_full_link(Time now);
  std::size_t max_bytes_on(const Link& link) const {
    return std::min<std::size_t>(max_datagram_bytes_, link.max_datagram_bytes);
  }

  VirtualSwitch& vswitch_;
  LocalEndpoint& endpoint_;
  MbufCache& mbuf_cache_;
  const HeaderWriter headers_;
  const std::size_t max_datagram_bytes_;
  const Checksum checksum_;
  const NetworkProperties& properties_;
  ZeroCopyTx zero_copy_;
  /// When the link began to refuse frames.
  Time full_since_ = kNever;
  bool is_link_down_ = false;
  std::uint64_t drops_ = 0;
  std::uint64_t zero_copy_sends_ = 0;
};

}  // namespace rpc::dpdk
