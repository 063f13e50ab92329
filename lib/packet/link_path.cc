// How a Link handles a drop in the path MTU, and migration of its peer to a new address.
#include <algorithm>
#include <memory>

#include "lib/base/bytes.h"
#include "lib/base/text.h"
#include "lib/packet/link.h"
#include "lib/packet/secrets.h"

namespace rpc::detail {

using PathType = wire::PathMessage::Type;

// A path message bypasses the send buffer and congestion control, and is never retransmitted.
[[gnu::noinline]] void Link::send_path_message(const Route& to, wire::PathMessage message,
                                               std::size_t datagram_bytes) {
  struct Packet {
    wire::PacketHeader header;
    wire::PathMessage message;
  } packet{make_header(wire::Kind::kPath), message};
  packet.header.length = std::max(datagram_bytes, sizeof(packet) + trailer_bytes_) - trailer_bytes_;
  packet.header.number = next_control_number_++;
  const std::size_t first = context_.tx.size();
  context_.tx.reply(to, bytes_of(packet), packet.header.length);
  if (keys_ != nullptr) context_.tx.seal_from(first, keys_->protection);
}

// Probes the sizes that split a full datagram into 1, 2, 4, ... pieces.
void Link::probe_sizes(std::uint32_t least, std::uint32_t most) {
  std::uint32_t size = datagram_bytes_;
  for (std::uint32_t count = 2; size >= least; count *= 2) {
    if (size <= most) send_path_message(route(), {PathType::kSizeProbe, size}, size);
    size = piece_bytes(datagram_bytes_, count);
  }
}

void Link::detect_black_hole(Time now) {
  PathMtu& mtu = peer_->mtu;
  const std::uint32_t size = std::min(mtu.limit_bytes(), datagram_bytes_);
  const PathMtu::Probes probes = mtu.on_loss(datagram_bytes_, probe_timeout(), now);
  if (probes != PathMtu::Probes::kNone)
    send_path_message(route(), {PathType::kSizeProbe, size}, size);
  if (probes == PathMtu::Probes::kAll) probe_sizes(kMinPieceBytes, size - 1);
  if (mtu.limit_bytes() >= size || !context_.path_log.allow(now)) return;
  log(LogLevel::kWarning,
      concat("the path to ", context_.transport.describe(route()), " drops datagrams of ", size,
             " bytes, so they go in pieces of up to ", mtu.limit_bytes()));
}

[[gnu::noinline]] void Link::fit_to_path(std::size_t first) {
  context_.tx.cut_from(first, peer_->mtu.limit_bytes());
  if (state_ == State::kOpen && peer_->mtu.should_probe_larger(context_.clock.now())) {
    probe_sizes(peer_->mtu.limit_bytes() + 1U, datagram_bytes_);
  }
}

wire::Verdict Link::on_piece(const wire::PieceHeader& header, Bytes bytes,
                             std::vector<std::byte>& whole) {
  if (state_ != State::kOpen || header.token != ~token_) return wire::Verdict::kStray;
  if (header.whole_bytes > datagram_bytes_) return wire::Verdict::kMalformed;
  if (peer_->pieces == nullptr) peer_->pieces = std::make_unique<Reassembler>();
  return peer_->pieces->add(header, bytes, whole) ? wire::Verdict::kAccepted
                                                  : wire::Verdict::kMalformed;
}

wire::Verdict Link::on_path_message(const wire::PacketHeader& header, Bytes payload,
                                    const RxPacket& source, const Secrets& secrets) {
  if (payload.size() < sizeof(wire::PathMessage)) return wire::Verdict::kMalformed;
  if (state_ != State::kOpen) return wire::Verdict::kAccepted;
  const auto [type, value] = load<wire::PathMessage>(payload.data());
  switch (type) {
    case PathType::kSizeProbe:
      send_path_message(route(), {PathType::kSizeEcho, header.length});
      return wire::Verdict::kAccepted;
    case PathType::kSizeEcho:
      if (value < kMinPieceBytes || value > datagram_bytes_) return wire::Verdict::kMalformed;
      peer_->mtu.on_echo(static_cast<std::uint16_t>(value), context_.clock.now());
      return wire::Verdict::kAccepted;
    case PathType::kChallenge:
      send_path_message(route(), {PathType::kResponse, value});
      return wire::Verdict::kAccepted;
    case PathType::kRebindHint:
    case PathType::kResponse:
      // A replayed packet must not migrate the link back to an old address.
      if (wire::precedes(header.number, peer_control_end_)) return wire::Verdict::kDuplicate;
      peer_control_end_ = header.number + 1;
      if (!is_initiator_) validate_and_migrate(context_.transport.route_of(source), value, secrets);
      return wire::Verdict::kAccepted;
  }
  return wire::Verdict::kMalformed;
}

// Path validation, as in RFC 9000, section 8.2. Until the peer echoes the challenge from `from`,
// that address is sent no more bytes than it sent.
void Link::validate_and_migrate(const Route& from, std::uint64_t proof, const Secrets& secrets) {
  if (from == route() || (!context_.config.security.allows_other_hosts &&
                          !context_.transport.is_on_this_host(from, context_.clock.now()))) {
    return;
  }
  const std::uint64_t challenge = secrets.challenge(token_, from);
  if (proof != challenge) return send_path_message(from, {PathType::kChallenge, challenge});
  log(LogLevel::kInfo, concat(context_.transport.describe(route()), " has moved to ",
                              context_.transport.describe(from)));
  // The PeerId stays the same, since the layers above account the peer's quotas under it.
  const PeerId id = peer();
  leave_peer();
  peer_ = &context_.peers.add_link(from, id);
  peer_->window.configure(control_.max_window_bytes(), sent_.window(), datagram_bytes_);
  presence_ = Presence::kUnknown;
  schedule_probe();
}

}  // namespace rpc::detail
