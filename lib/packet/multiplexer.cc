#include "lib/packet/multiplexer.h"

#include <algorithm>
#include <cstring>

#include "lib/base/text.h"

namespace rpc::detail {

// Everything but the data packets of known links.
[[gnu::noinline]] void Multiplexer::on_other_packet(const RxPacket& packet,
                                                    const Arrival& arrival) {
  const wire::Verdict verdict = dispatch_other(packet, arrival);
  if (verdict != wire::Verdict::kAccepted) count_dropped(packet, verdict);
}

wire::Verdict Multiplexer::dispatch_other(const RxPacket& packet, const Arrival& arrival) {
  const Bytes data = packet.data;
  if (data.empty()) return wire::Verdict::kMalformed;
  const auto kind = static_cast<wire::Kind>(data.front());
  if (kind >= wire::Kind::kHello && kind <= wire::Kind::kRefuse) return on_handshake(packet);
  if (data.size() < sizeof(wire::PacketHeader)) return wire::Verdict::kMalformed;
  const auto header = load<wire::PacketHeader>(data.data());
  if (kind < wire::Kind::kData || kind > wire::Kind::kAck || header.length != data.size()) {
    return wire::Verdict::kMalformed;
  }
  if (kind == wire::Kind::kReset) {
    Link* const link = context_.links.by_token.find(header.token);
    if (link == nullptr) return wire::Verdict::kStray;
    link->on_reset();
    return wire::Verdict::kAccepted;
  }
  Link* const link = context_.links.find(header.link);
  const bool is_known =
      link != nullptr && link->matches(header) && link->state() != Link::State::kDialing;
  if (is_known && kind == wire::Kind::kAck) {
    return link->on_ack(header, data.subspan(sizeof(header)), arrival);
  }
  // This also confirms a Close.
  const wire::PacketHeader reset{
      .kind = wire::Kind::kReset, .length = sizeof(reset), .token = header.token};
  context_.tx.reply(context_.transport.route_of(packet), bytes_of(reset), sizeof(reset));
  if (!is_known || kind != wire::Kind::kClose) return wire::Verdict::kStray;
  link->on_close(header);
  return wire::Verdict::kAccepted;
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
  if (verdict == wire::Verdict::kDuplicate) {
    ++context_.counters.duplicate_packets;
    return;
  }
  // Strays are a normal result of closing and restarting.
  const bool is_stray = verdict == wire::Verdict::kStray;
  const LogLevel level = is_stray ? LogLevel::kInfo : LogLevel::kWarning;
  const std::uint64_t count =
      ++(is_stray ? context_.counters.stray_packets : context_.counters.malformed_packets);
  LogLimiter& limiter = is_stray ? stray_log_ : malformed_log_;
  if (!limiter.allow(context_.clock.now()) || !log_enabled(level)) return;
  Transport& transport = context_.transport;
  log(level, concat("dropped a ", is_stray ? "stray" : "malformed", " datagram of ",
                    packet.data.size(), " bytes from ",
                    transport.describe(transport.route_of(packet)), " (", count, " so far)"));
}

}  // namespace rpc::detail
