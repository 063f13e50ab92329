#include "lib/protocol/engine.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "lib/base/status.h"
#include "lib/base/text.h"

namespace rpc::detail {

absl::StatusOr<Connection*> Engine::connect(std::string_view address) {
  if (!acceptor_.is_accepting()) {
    return make_status(Cause::kShuttingDown, "this endpoint is shutting down");
  }
  if (sessions_.is_full()) {
    return make_status(Cause::kOverloaded, concat("cannot connect to ", address,
                                                  ": this endpoint has its max_sessions of ",
                                                  context_.config.max_sessions));
  }
  Connection& connection = sessions_.add(true);
  connection.dial(std::make_unique<Dialer>(connection, destinations_, address, secrets_.draw()));
  return &connection;
}

void Engine::prefetch(std::span<const RxPacket> packets) const {
  if (!context_.has_many_sessions()) return;
  std::uint32_t previous = TxQueue::kNoSession;
  for (const RxPacket& packet : packets) {
    if (packet.data.size() < sizeof(wire::PacketHeader)) continue;
    const std::uint32_t index = wire::load<wire::PacketHeader>(packet.data.data()).session();
    if (std::exchange(previous, index) == index) continue;
    if (const Connection* connection = sessions_.find(index)) prefetch_object(*connection);
  }
}

void Engine::receive(const RxPacket& packet, const Arrival& arrival) {
  const Bytes data = packet.data;
  context_.counters.bytes_received += data.size();
  context_.counters.marked_packets += arrival.congestion_marked ? 1 : 0;
  wire::PacketHeader header;
  Connection* connection = nullptr;
  if (data.size() >= sizeof(header)) [[likely]] {
    header = wire::load<wire::PacketHeader>(data.data());
    connection = sessions_.find(header.session());
  }
  wire::Verdict verdict = {};
  if (usually(connection != nullptr) && usually(header.kind == wire::Kind::kData) &&
      usually(header.length == data.size()) && connection->matches(header)) {
    if (connection->is_half_open()) [[unlikely]] {
      sessions_.forget_cookie(*connection);
    }
    verdict = connection->on_data(header, data.subspan(sizeof(header)), arrival);
  } else {
    verdict = dispatch_rare(packet);
  }
  if (verdict != wire::Verdict::kAccepted) [[unlikely]] {
    count_dropped(packet, verdict);
  }
}

[[gnu::noinline]] wire::Verdict Engine::dispatch_rare(const RxPacket& packet) {
  if (packet.data.empty()) return wire::Verdict::kMalformed;
  const auto kind = static_cast<wire::Kind>(packet.data.front());
  return kind >= wire::Kind::kHello ? on_handshake(packet) : on_ending(packet);
}

// Close, Reset, and data that matched no session.
wire::Verdict Engine::on_ending(const RxPacket& packet) {
  if (packet.data.size() < sizeof(wire::PacketHeader)) return wire::Verdict::kMalformed;
  const auto header = wire::load<wire::PacketHeader>(packet.data.data());
  if (header.kind < wire::Kind::kData || header.length != packet.data.size()) {
    return wire::Verdict::kMalformed;
  }
  const auto side = static_cast<std::uint8_t>(header.flags & wire::PacketHeader::kFromInitiator);
  if (header.kind == wire::Kind::kReset) {
    Connection* connection = sessions_.find_by_token(header.token, side != 0);
    if (connection == nullptr) return wire::Verdict::kStray;
    connection->on_reset();
    return wire::Verdict::kAccepted;
  }
  const wire::PacketHeader reset{
      .kind = wire::Kind::kReset, .flags = side, .length = sizeof(reset), .token = header.token};
  context_.tx.reply(std::as_bytes(std::span(&reset, 1)), sizeof(reset),
                    context_.host.route_of(packet));
  Connection* connection = sessions_.find(header.session());
  if (header.kind != wire::Kind::kClose || connection == nullptr || !connection->matches(header)) {
    return wire::Verdict::kStray;
  }
  connection->on_close(header);
  return wire::Verdict::kAccepted;
}

wire::Verdict Engine::on_handshake(const RxPacket& packet) {
  const std::size_t size = packet.data.size();
  if (size < wire::Handshake::kStableBytes) return wire::Verdict::kMalformed;
  wire::Handshake message;
  std::memcpy(static_cast<void*>(&message), packet.data.data(), std::min(size, sizeof(message)));
  const bool needs_only_stable_part =
      message.kind == wire::Kind::kRefuse || message.version != wire::kVersion;
  if (message.kind < wire::Kind::kHello || message.kind > wire::Kind::kRefuse ||
      (size < sizeof(message) && !needs_only_stable_part)) {
    return wire::Verdict::kMalformed;
  }
  if (message.kind == wire::Kind::kHello || message.kind == wire::Kind::kOpen) {
    return acceptor_.receive(message, size, context_.host.route_of(packet));
  }
  Connection* connection = sessions_.find(message.initiator_session);
  if (connection == nullptr) return wire::Verdict::kStray;
  const wire::Verdict verdict = connection->on_handshake(message);
  if (verdict == wire::Verdict::kAccepted && connection->terms().slots != 0) {
    sessions_.index_by_token(*connection);
  }
  return verdict;
}

[[gnu::noinline]] void Engine::count_dropped(const RxPacket& packet, wire::Verdict verdict) {
  if (verdict == wire::Verdict::kDuplicate) {
    ++context_.counters.duplicate_packets;
    return;
  }
  // Strays are a normal result of closing and restarting.
  const bool is_stray = verdict == wire::Verdict::kStray;
  const LogLevel level = is_stray ? LogLevel::kInfo : LogLevel::kWarning;
  const std::uint64_t count =
      ++(is_stray ? context_.counters.stray_packets : context_.counters.malformed_packets);
  if (!(is_stray ? stray_log_ : malformed_log_).allow(context_.now) || !log_enabled(level)) return;
  log(level,
      concat("dropped a ", is_stray ? "stray" : "malformed", " datagram of ", packet.data.size(),
             " bytes from ", context_.host.describe(context_.host.route_of(packet)), " (", count,
             " so far)"));
}

void Engine::expire(Call& call) {
  static_cast<Connection*>(call.channel)->caller().abandon(call, deadline_exceeded());
}

void Engine::run_timers() {
  const Time now = context_.now;
  context_.session_timers.expire(
      now, [](Channel& channel) { static_cast<Connection&>(channel).on_timer(); });
  if (context_.budget.next_check() <= now) [[unlikely]] {
    context_.budget.service(now);
  }
}

bool Engine::run_leftovers() {
  context_.upcalls.run_deferred();
  for (const std::uint32_t index : context_.finished) sessions_.remove(index);
  context_.finished.clear();
  return true;
}

void Engine::postpone_sent(std::size_t count) {
  for (const TxQueue::Origin& origin : context_.tx.unsent_origins().first(count)) {
    if (Connection* connection = sessions_.find(origin.session)) {
      connection->postpone(origin.number, context_.now);
    }
  }
}

Time Engine::next_timer() const {
  if (context_.upcalls.has_deferred() || !context_.finished.empty()) return Time();
  return std::min({context_.pacing.next_check(), context_.session_timers.next_check(),
                   context_.deadlines.next_check(), context_.budget.next_check()});
}

bool Engine::close_sessions(bool initiated) {
  bool has_any = false;
  sessions_.for_each([&](Connection& connection) {
    if (connection.is_initiator() != initiated) return;
    connection.close(Cause::kShuttingDown);
    has_any = true;
  });
  return has_any;
}

std::size_t Engine::count_unfinished() {
  // The transport is refusing packets, and they may be anyone's.
  if (!context_.tx.empty()) return context_.counters.open_sessions;
  std::size_t count = 0;
  sessions_.for_each(
      [&](const Connection& connection) { count += connection.is_unfinished() ? 1 : 0; });
  return count;
}

void Engine::abort_all(Cause cause, std::string_view reason) {
  sessions_.for_each([&](Connection& connection) {
    connection.abort(make_status(
        cause, concat("the session with ", connection.peer_name(), " ended: ", reason)));
  });
}

}  // namespace rpc::detail
