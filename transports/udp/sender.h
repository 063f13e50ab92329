// Hands datagrams to the kernel in as few system calls as it can.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/base/log.h"
#include "lib/net/packet_info.h"
#include "lib/net/socket_address.h"
#include "librpc/transport.h"
#include "transports/udp/path.h"

namespace rpc::udp {

/// A "message" here is the kernel's: one `msghdr`, and not a request or a response.
class Sender {
 public:
  /// The limits of one GSO message on every kernel that has them.
  static constexpr std::size_t kMaxSegments = 64;
  static constexpr std::size_t kMaxMessageBytes = 65507;

  Sender(int fd, bool use_gso) : fd_(fd), use_gso_(use_gso) {}

  /// As `Transport::send`.
  std::size_t send(std::span<const TxPacket> packets, Time now);

  Sources& sources() { return sources_; }

  /// GSO is turned off permanently if a device turns out not to support it.
  bool uses_gso() const { return use_gso_; }
  std::uint64_t drops() const { return drops_; }

 private:
  static constexpr std::size_t kMaxMessages = 64;
  static constexpr std::size_t kMaxPackets = 256;
  /// A segment size and a source.
  static constexpr std::size_t kControlBytes =
      CMSG_SPACE(sizeof(std::uint16_t)) + net::kPacketInfoBytes;

  /// One datagram, or a run of them that GSO segments.
  struct Message {
    std::size_t packets = 0;
    net::KernelAddress peer{};
    alignas(cmsghdr) std::array<std::byte, kControlBytes> control{};
  };

  /// How many of the leading packets can share a message.
  std::size_t run_length(std::span<const TxPacket> packets) const;
  /// Describes leading packets in `headers_`, and returns the number of messages.
  std::size_t gather(std::span<const TxPacket> packets);
  /// Returns errno, or 0.
  int send_datagram(const TxPacket& packet);
  /// Each returns how many packets were sent or dropped, which is 0 only if the socket is full.
  std::size_t send_batch(std::span<const TxPacket> packets, Time now);
  std::size_t send_singly(std::span<const TxPacket> packets, Time now);
  std::size_t handle_send_error(int error, std::span<const TxPacket> run, Time now);
  void drop(int error, std::span<const TxPacket> run, Time now);

  int fd_;
  bool use_gso_;
  bool use_sendmmsg_ = true;
  Sources sources_;
  std::uint64_t drops_ = 0;
  detail::LogLimiter log_limiter_;
  std::array<Message, kMaxMessages> messages_{};
  std::array<mmsghdr, kMaxMessages> headers_{};
  std::array<iovec, 2 * kMaxPackets> iovecs_{};
};

}  // namespace rpc::udp
