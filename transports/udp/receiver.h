// Receives datagrams from the kernel, and splits those that GRO coalesced.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <vector>

#include "lib/net/packet_info.h"
#include "lib/net/socket_address.h"
#include "librpc/transport.h"
#include "transports/udp/socket.h"

namespace rpc::udp {

/// A "message" here is the kernel's: one `msghdr`, which with GRO holds several datagrams. Each
/// `RxPacket::handle` is the index of its message.
class Receiver {
 public:
  static constexpr std::size_t kMaxMessages = 32;

  Receiver(const Socket& socket, std::size_t max_datagram_bytes);
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;

  /// As `Transport::receive`.
  Transport::Burst receive();

  net::SocketAddress sender_of(const RxPacket& packet) const {
    return net::SocketAddress::from_kernel(messages_[packet.handle].sender);
  }

  /// Returns nothing unless `net::enable_packet_info` was called on the socket.
  std::optional<net::SocketAddress> destination_of(const RxPacket& packet) const;

  /// Datagrams that were too long.
  std::uint64_t errors() const { return errors_; }

 private:
  /// A timestamp, a segment size, a traffic class in each family, and a destination.
  static constexpr std::size_t kControlBytes =
      CMSG_SPACE(sizeof(timespec)) + 3 * CMSG_SPACE(sizeof(int)) + net::kPacketInfoBytes;

  struct Message {
    iovec buffer{};
    net::KernelAddress sender{};
    std::size_t control_bytes = 0;
    alignas(cmsghdr) std::array<std::byte, kControlBytes> control{};
  };

  /// Fills up to `batch_` messages, and returns their number.
  std::size_t read_messages();
  /// Adds a message's datagrams to the burst. `wall_time` is on the clock of the timestamps.
  void unpack(std::size_t index, Duration wall_time);
  /// Restores the lengths that the kernel overwrites.
  void rearm(std::size_t index);

  int fd_;
  bool has_timestamps_;
  std::size_t max_datagram_bytes_;
  std::size_t batch_ = 1;
  /// Drops to 1 once a sandbox has denied recvmmsg.
  std::size_t max_batch_ = kMaxMessages;
  std::uint64_t errors_ = 0;
  std::vector<RxPacket> burst_;
  std::unique_ptr<std::byte[]> storage_;
  std::array<mmsghdr, kMaxMessages> headers_{};
  std::array<Message, kMaxMessages> messages_{};
};

}  // namespace rpc::udp
