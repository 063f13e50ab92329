// Carries the bytes of a TLS handshake in order, before a link has opened.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// A handshake is only a few packets, so go-back-N is enough: out-of-order packets are dropped, and
/// all unacknowledged bytes are retransmitted. The initiator's retry timer drives both sides.
class CryptoStream {
 public:
  /// Enough for the longest chain of certificates, and the rest of a handshake.
  static constexpr std::uint32_t kMaxBytes = 16 << 10;

  using Send = absl::FunctionRef<void(Bytes datagram)>;

  /// `header` supplies the kind, link id and token of every packet.
  CryptoStream(const wire::PacketHeader& header, std::uint32_t datagram_bytes)
      : header_(header), payload_bytes_(datagram_bytes - sizeof(header)) {}

  void write(Bytes bytes, Send send);

  /// Retransmits the unacknowledged bytes. With none, it sends an empty packet as an
  /// acknowledgement.
  void resend(bool asks_peer_to_resend, Send send) const;

  /// Returns whether the packet brought or acknowledged new bytes.
  bool receive(const wire::PacketHeader& header, Bytes payload);

  bool has_input() const { return !input_.empty(); }
  std::vector<std::byte> take_input() { return std::exchange(input_, {}); }

 private:
  void send_from(std::uint32_t offset, std::uint8_t last_flags, Send send) const;

  wire::PacketHeader header_;
  std::uint32_t payload_bytes_;
  std::vector<std::byte> output_;
  std::uint32_t acked_ = 0;
  std::vector<std::byte> input_;
  std::uint32_t received_ = 0;
};

}  // namespace rpc::detail
