#include "lib/packet/multiplexer.h"

#include <algorithm>
#include <cstring>

#include "lib/base/text.h"

namespace rpc::detail {

// The sweep resumes where it stopped, so that every link is checked even if peers exit often.
void Multiplexer::sweep() {
  constexpr int kLinksPerPass = 64;
  for (int count = 0; count < kLinksPerPass && links_to_sweep_ != 0; ++count, --links_to_sweep_) {
    if (sweep_position_ == 0) sweep_position_ = sweep_limit_;
    if (Link* const link = context_.links.find(--sweep_position_)) link->check_peer_presence();
  }
}

// Handles everything but the data packets of known links. Returns a reassembled datagram, if a
// piece completed one.
[[gnu::noinline]] Bytes Multiplexer::on_other_packet(Bytes data, const RxPacket& packet,
                                                     const Arrival& arrival) {
  if (!data.empty() && load<wire::Kind>(data.data()) == wire::Kind::kPiece) return on_piece(packet);
  const wire::Verdict verdict = dispatch_other(data, packet, arrival);
  if (verdict != wire::Verdict::kAccepted) count_dropped(packet, verdict);
  return {};
}

Bytes Multiplexer::on_piece(const RxPacket& packet) {
  reassembled_.clear();
  wire::Verdict verdict = wire::Verdict::kMalformed;
  if (packet.data.size() > sizeof(wire::PieceHeader)) {
    const auto header = load<wire::PieceHeader>(packet.data.data());
    Link* const link = context_.links.find(header.link);
    verdict = link != nullptr
                  ? link->on_piece(header, packet.data.subspan(sizeof(header)), reassembled_)
                  : wire::Verdict::kStray;
  }
  if (!reassembled_.empty()) {
    const auto kind = load<wire::Kind>(reassembled_.data());
    if (kind == wire::Kind::kData || kind == wire::Kind::kAck) return reassembled_;
    verdict = wire::Verdict::kMalformed;
  }
  if (verdict != wire::Verdict::kAccepted) count_dropped(packet, verdict);
  return {};
}

wire::Verdict Multiplexer::dispatch_other(Bytes data, const RxPacket& packet,
                                          const Arrival& arrival) {
  if (data.empty()) return wire::Verdict::kMalformed;
  const auto kind = static_cast<wire::Kind>(data.front());
  if (wire::is_handshake(kind)) return on_handshake(packet);
  if (data.size() < sizeof(wire::PacketHeader)) return wire::Verdict::kMalformed;
  const auto header = load<wire::PacketHeader>(data.data());
  if (kind < wire::Kind::kData || kind > wire::Kind::kPath || header.kind != kind ||
      header.length != data.size()) {
    return wire::Verdict::kMalformed;
  }
  const Bytes payload = data.subspan(sizeof(header));
  if (kind == wire::Kind::kReset) {
    Link* const link = context_.links.by_token.find(header.token);
    return link != nullptr ? link->on_reset(payload) : wire::Verdict::kStray;
  }
  Link* const link = context_.links.find(header.link);
  if (kind == wire::Kind::kCrypto) {
    return link != nullptr ? link->on_crypto(header, payload) : wire::Verdict::kStray;
  }
  // A Reset reveals the stateless reset token for this id and token, so a link that is dialing must
  // first promise never to use that token.
  const bool is_dialing = link != nullptr && link->state() == Link::State::kDialing;
  if (is_dialing && seals_ && !link->retire_token(header.token)) return wire::Verdict::kStray;
  if (link != nullptr && !is_dialing && link->matches(header)) {
    return on_control(*link, header, payload, packet, arrival);
  }
  send_reset(header, packet);
  return wire::Verdict::kStray;
}

wire::Verdict Multiplexer::on_control(Link& link, const wire::PacketHeader& header, Bytes payload,
                                      const RxPacket& packet, const Arrival& arrival) {
  if (seals_) {
    payload = unseal(link, header, payload);
    if (payload.data() == nullptr) return wire::Verdict::kForged;
  }
  if (header.kind == wire::Kind::kAck) return link.on_ack(header, payload, arrival);
  if (header.kind == wire::Kind::kPath)
    return link.on_path_message(header, payload, packet, secrets_);
  if (header.kind != wire::Kind::kClose) return wire::Verdict::kMalformed;
  // The Reset confirms the Close.
  send_reset(header, packet);
  link.on_close(header);
  return wire::Verdict::kAccepted;
}

void Multiplexer::send_reset(const wire::PacketHeader& header, const RxPacket& packet) {
  struct Reset {
    wire::PacketHeader header;
    wire::StatelessResetToken proof;
  } reset{.header = {.kind = wire::Kind::kReset, .length = sizeof(header), .token = header.token},
          .proof = {}};
  // To prevent amplification, a packet too short to have been sealed gets only the header.
  if (seals_ && packet.data.size() >= sizeof(reset)) {
    reset.header.length = sizeof(reset);
    reset.proof = context_.config.security.stateless_reset_token(header.link, header.token);
  }
  context_.tx.reply(context_.transport.route_of(packet), bytes_of(reset).first(reset.header.length),
                    reset.header.length);
}

Bytes Multiplexer::unseal(const Link& link, const wire::PacketHeader& header, Bytes sealed) {
  const std::span<std::byte> room = std::span(plaintext_).subspan(sizeof(header));
  if (link.keys() == nullptr || sealed.size() > room.size()) return {};
  return link.keys()->protection.open(header, sealed, room.data()).value_or(Bytes());
}

Bytes Multiplexer::unseal_data_packet(const Link& link, Bytes sealed) {
  store(plaintext_.data(), load<wire::PacketHeader>(sealed.data()));
  const wire::PacketHeader& header = wire::header_at(plaintext_.data());
  const Bytes payload = unseal(link, header, sealed.subspan(sizeof(header)));
  if (payload.data() == nullptr || header.kind != wire::Kind::kData) return {};
  return {plaintext_.data(), sizeof(header) + payload.size()};
}

wire::Verdict Multiplexer::on_handshake(const RxPacket& packet) {
  const std::size_t size = packet.data.size();
  if (size < wire::Handshake::kStableBytes) return wire::Verdict::kMalformed;
  wire::Handshake message;
  std::memcpy(static_cast<void*>(&message), packet.data.data(), std::min(size, sizeof(message)));
  const bool needs_only_stable_part =
      message.kind == wire::Kind::kRefuse || message.version != wire::kVersion;
  if (size < sizeof(message) && !needs_only_stable_part) return wire::Verdict::kMalformed;
  if (message.kind == wire::Kind::kHello || message.kind == wire::Kind::kOpen) {
    return acceptor_.receive(message, size, context_.transport.route_of(packet));
  }
  Link* const link = context_.links.find(message.initiator_link);
  return link != nullptr ? link->on_handshake(message) : wire::Verdict::kStray;
}

[[gnu::noinline]] void Multiplexer::count_dropped(const RxPacket& packet, wire::Verdict verdict) {
  if (verdict == wire::Verdict::kDuplicate || verdict == wire::Verdict::kDeclined) {
    ++(verdict == wire::Verdict::kDuplicate ? context_.counters.duplicate_packets
                                            : context_.counters.declined_packets);
    return;
  }
  // Stray packets are normal after a close or a restart.
  const bool is_stray = verdict == wire::Verdict::kStray;
  const bool is_forged = verdict == wire::Verdict::kForged;
  const LogLevel level = is_stray ? LogLevel::kInfo : LogLevel::kWarning;
  Counters& counters = context_.counters;
  const std::uint64_t count = ++(is_stray    ? counters.stray_packets
                                 : is_forged ? counters.unauthenticated_packets
                                             : counters.malformed_packets);
  LogLimiter& limiter = is_stray ? stray_log_ : is_forged ? forged_log_ : malformed_log_;
  const char* const what = is_stray ? "a stray" : is_forged ? "an unauthenticated" : "a malformed";
  if (!limiter.allow(context_.clock.now()) || !log_enabled(level)) return;
  Transport& transport = context_.transport;
  log(level, concat("dropped ", what, " datagram of ", packet.data.size(), " bytes from ",
                    transport.describe(transport.route_of(packet)), " (", count, " so far)"));
}

}  // namespace rpc::detail
