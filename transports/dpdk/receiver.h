// Takes one endpoint's frames and finds the datagrams in them.
#pragma once

#include <array>

#include "lib/base/log.h"
#include "librpc/transport.h"
#include "transports/dpdk/network.h"
#include "transports/dpdk/spare_frames.h"

namespace rpc::dpdk {

class Receiver {
 public:
  Receiver(const Membership& membership, SpareFrames& spares, bool checks_udp_checksums)
      : network_(membership.network()),
        station_(membership.station()),
        spares_(spares),
        checks_udp_checksums_(checks_udp_checksums) {}
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver() { release(); }

  /// Lets go of the frames of the last burst.
  void release() {
    if (count_ != 0) spares_.recycle({frames_.data(), std::exchange(count_, 0)});
  }

  /// Fills `packets()`, and returns whether that drained the queues. It follows `release`, and
  /// needs a pass. `sweep` is as in `Switchboard::receive`.
  bool receive(bool sweep, Time now) {
    const Switchboard::Received received = network_.switchboard().receive(station_, frames_, sweep);
    std::size_t count = 0;
    for (rte_mbuf* frame : Frames(frames_).first(received.count)) {
      const FrameHeader* header = as_datagram(bytes_of(*frame));
      if (header == nullptr || header->destination() != station_.address ||
          !is_intact(*frame, *header)) [[unlikely]] {
        turn_away(frame, header, now);
        continue;
      }
      frames_[count] = frame;
      RxPacket& packet = packets_[count++];
      packet.data = header->payload();
      packet.handle = reinterpret_cast<std::uintptr_t>(frame);
      packet.congestion_marked = header->congestion_marked();
    }
    count_ = count;
    return received.drained;
  }

  std::span<const RxPacket> packets() const { return {packets_.data(), count_}; }

  /// Reads the queues once more, and keeps what they have in the inbox. It needs a pass.
  void look_ahead();

  static Path way_back(const RxPacket& packet) {
    auto* const frame = reinterpret_cast<rte_mbuf*>(packet.handle);
    return rte_pktmbuf_mtod(frame, const FrameHeader*)->way_back(link_of(*frame));
  }

  std::uint64_t errors() const { return errors_; }

 private:
  // A device's "bad" is not trusted, since some say so of a datagram with no checksum. "None" is
  // virtio's word for data that is known to be good but whose checksum was never filled in.
  bool is_intact(const rte_mbuf& frame, const FrameHeader& header) const {
    const std::uint64_t verdict = frame.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
    return has_valid_ip_checksum(header) &&
           (!checks_udp_checksums_ || verdict == RTE_MBUF_F_RX_L4_CKSUM_GOOD ||
            verdict == RTE_MBUF_F_RX_L4_CKSUM_NONE || has_valid_udp_checksum(header));
  }

  /// Disposes of a frame that is no good datagram for this endpoint.
  [[gnu::noinline]] void turn_away(rte_mbuf* frame, const FrameHeader* header, Time now);

  Network& network_;
  Station& station_;
  SpareFrames& spares_;
  const bool checks_udp_checksums_;
  std::size_t count_ = 0;
  Switchboard::Space frames_{};
  std::array<RxPacket, std::tuple_size_v<Switchboard::Space>> packets_;
  std::uint64_t errors_ = 0;
  detail::LogLimiter checksum_log_;
};

}  // namespace rpc::dpdk
