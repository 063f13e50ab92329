#include "lib/packet/crypto_stream.h"

#include <algorithm>

#include "lib/base/bytes.h"

namespace rpc::detail {

void CryptoStream::write(Bytes bytes, Send send) {
  if (bytes.empty()) return;
  output_.insert(output_.end(), bytes.begin(), bytes.end());
  send_from(output_.size() - bytes.size(), 0, send);
}

void CryptoStream::resend(bool asks_peer_to_resend, Send send) const {
  send_from(acked_, asks_peer_to_resend ? wire::PacketHeader::kAckRequest : 0, send);
}

void CryptoStream::send_from(std::uint32_t offset, std::uint8_t last_flags, Send send) const {
  // A longer burst could overflow the TxQueue, which would always drop the last packet and its
  // flags.
  constexpr std::size_t kMaxPackets = 32;
  const std::size_t end = std::min(output_.size(), offset + kMaxPackets * payload_bytes_);
  std::vector<std::byte> datagram;
  do {
    const Bytes rest = Bytes(output_).first(end).subspan(offset);
    const Bytes payload = rest.first(std::min<std::size_t>(rest.size(), payload_bytes_));
    wire::PacketHeader header = header_;
    header.flags = payload.size() == rest.size() ? last_flags : 0;
    header.length = sizeof(header) + payload.size();
    header.number = offset;
    header.ack = received_;
    datagram.resize(header.length);
    copy_bytes(payload, store(datagram.data(), header));
    send(datagram);
    offset += payload.size();
  } while (offset < end);
}

bool CryptoStream::receive(const wire::PacketHeader& header, Bytes payload) {
  const bool acknowledges = header.ack > acked_ && header.ack <= output_.size();
  if (acknowledges) acked_ = header.ack;
  const std::uint64_t end = std::uint64_t{header.number} + payload.size();
  if (header.number > received_ || end <= received_ || end > kMaxBytes) return acknowledges;
  const Bytes new_bytes = payload.last(end - received_);
  input_.insert(input_.end(), new_bytes.begin(), new_bytes.end());
  received_ = end;
  return true;
}

}  // namespace rpc::detail
