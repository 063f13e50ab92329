// Receives one endpoint's mbufs, and extracts their datagrams.
#pragma once

#include <array>

#include "lib/base/log.h"
#include "librpc/transport.h"
#include "transports/dpdk/mbuf_cache.h"
#include "transports/dpdk/network.h"

namespace rpc::dpdk {

class Receiver {
 public:
  Receiver(const Membership& membership, MbufCache& mbuf_cache, bool checks_udp_checksums)
      : network_(membership.network()),
        endpoint_(membership.endpoint()),
        mbuf_cache_(mbuf_cache),
        checks_udp_checksums_(checks_udp_checksums),
        checks_ip_checksums_(checks_udp_checksums || network_.properties().has_wire) {}
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver() { release(); }

  /// Recycles the mbufs of the last burst.
  void release() {
    if (count_ != 0) mbuf_cache_.recycle({frames_.data(), std::exchange(count_, 0)});
  }

  /// Fills `packets()`, and returns whether the queues were drained. Call `release` first. Needs
  /// the read lock. `poll_unowned` is as in `VirtualSwitch::receive`.
  bool receive(bool poll_unowned, Time now) {
    const VirtualSwitch::Received received =
        network_.vswitch().receive(endpoint_, frames_, poll_unowned);
    const Address address = endpoint_.address;
    rte_mbuf** kept = frames_.data();
    RxPacket* packet = packets_.data();
    for (rte_mbuf* frame : Mbufs(frames_).first(received.count)) {
      const FrameHeader* header = as_datagram(bytes_of(*frame));
      if (header == nullptr || header->destination() != address || !is_intact(*frame, *header))
          [[unlikely]] {
        reject(frame, header, now);
        continue;
      }
      *packet++ = {.data = header->payload(),
                   .handle = reinterpret_cast<std::uintptr_t>(frame),
                   .congestion_marked = header->congestion_marked()};
      *kept++ = frame;
    }
    count_ = kept - frames_.data();
    return received.drained;
  }

  std::span<const RxPacket> packets() const { return {packets_.data(), count_}; }

  /// Polls the queues once more, and moves their mbufs to the backlog. Needs the read lock.
  void poll_into_backlog();

  static Path return_path(const RxPacket& packet) {
    auto* const frame = reinterpret_cast<rte_mbuf*>(packet.handle);
    return rte_pktmbuf_mtod(frame, const FrameHeader*)->return_path(link_of(*frame));
  }

  std::uint64_t errors() const { return errors_; }

 private:
  // CKSUM_BAD is rechecked, since some devices report it for a datagram with no checksum. virtio
  // reports CKSUM_NONE for data that is known to be good but whose checksum was never filled in.
  bool is_intact(const rte_mbuf& frame, const FrameHeader& header) const {
    if (!checks_ip_checksums_) return true;
    const std::uint64_t verdict = frame.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
    return has_valid_ip_checksum(header) &&
           (!checks_udp_checksums_ || verdict == RTE_MBUF_F_RX_L4_CKSUM_GOOD ||
            verdict == RTE_MBUF_F_RX_L4_CKSUM_NONE || has_valid_udp_checksum(header));
  }

  /// Forwards or frees a frame that is not a valid datagram for this endpoint.
  [[gnu::noinline]] void reject(rte_mbuf* frame, const FrameHeader* header, Time now);

  Network& network_;
  LocalEndpoint& endpoint_;
  MbufCache& mbuf_cache_;
  const bool checks_udp_checksums_;
  /// False only on shared memory, where nothing damages a frame, and with no UDP checks either.
  const bool checks_ip_checksums_;
  std::size_t count_ = 0;
  VirtualSwitch::MbufArray frames_{};
  std::array<RxPacket, std::tuple_size_v<VirtualSwitch::MbufArray>> packets_;
  std::uint64_t errors_ = 0;
  detail::LogLimiter checksum_log_;
};

}  // namespace rpc::dpdk
