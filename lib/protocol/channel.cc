#include "lib/protocol/channel.h"

#include <algorithm>
#include <utility>

namespace rpc::detail {

void Channel::open(const Agreement& agreement) {
  const wire::Limits& own = context_.config.limits;
  route_ = agreement.route;
  token_ = agreement.token;
  peer_session_ = agreement.peer_session;
  terms_ = agreement.peer_limits;
  terms_.max_datagram_bytes = std::min(terms_.max_datagram_bytes, own.max_datagram_bytes);
  terms_.max_message_bytes = std::min(terms_.max_message_bytes, own.max_message_bytes);
  terms_.slots = std::min(terms_.slots, own.slots);
  terms_.window_packets = std::min<std::uint16_t>(terms_.window_packets, kMaxWindowPackets);
  max_unsent_frames_ = 16U * terms_.slots + 2U * terms_.window_packets;
  round_trip_.seed(agreement.round_trip);
  liveness_.heard(context_.now);
  start_controller();
}

void Channel::set_congestion_control(const PreparedAlgorithm& algorithm, double rate_limit_gbps) {
  const bool is_change = std::exchange(algorithm_, &algorithm) != &algorithm;
  control_.set_rate_limit(rate_limit_gbps);
  if (terms_.slots == 0) return;
  if (is_change) start_controller();
  make_ready();
}

void Channel::start_controller() {
  const PathInfo path{.base_rtt = round_trip_.lowest(),
                      .max_datagram_bytes = terms_.max_datagram_bytes,
                      .max_window_bytes = terms_.window_bytes};
  control_.start(algorithm_->create(path), path);
}

SessionStats Channel::stats(Time now) const {
  if (terms_.slots == 0) return {.cc = algorithm_->algorithm.name};
  return {.max_datagram_bytes = terms_.max_datagram_bytes,
          .max_message_bytes = terms_.max_message_bytes,
          .slots = terms_.slots,
          .max_window_bytes = terms_.window_bytes,
          .cc = algorithm_->algorithm.name,
          .window_bytes = control_.window_bytes(),
          .rate_gbps = control_.rate_gbps(),
          .bytes_in_flight = sent_.bytes_in_flight(),
          .smoothed_rtt = round_trip_.smoothed_delay(),
          .min_rtt = round_trip_.lowest(),
          .rate_limited = control_.time_held_up(Holdup::kRate, now),
          .window_limited = control_.time_held_up(Holdup::kWindow, now),
          .grant_limited = control_.time_held_up(Holdup::kGrant, now),
          .bytes_sent = bytes_sent_,
          .retransmissions = retransmissions_};
}

[[gnu::flatten, gnu::noinline]] void Channel::take_late_ack() {
  LateAck& late = context_.late_ack;
  late.channel = nullptr;
  const SentPackets::Acked acked =
      sent_.acknowledge_oldest(std::exchange(late.packets, 0), context_.now);
  take_sample(acked.newest, late.hold_ns, late.arrival);
  follow_ack(acked, 0);
}

[[gnu::flatten, gnu::noinline]] std::optional<Bytes> Channel::take_acks(
    const wire::PacketHeader& header, Bytes frames, const Arrival& arrival) {
  const std::int64_t largest = wire::widen(header.ack_largest, sent_.next_number());
  const bool lists_ranges =
      !frames.empty() && frames.front() == static_cast<std::byte>(wire::FrameType::kAckRanges);
  const bool is_newer = largest > sent_.largest_acked();
  if (!is_newer && !lists_ranges && !sent_.has_gaps()) return frames;
  if (largest >= sent_.next_number()) return std::nullopt;

  SentPackets::Acked acked;
  if (lists_ranges && !take_ack_ranges(largest, frames, acked)) return std::nullopt;
  sent_.acknowledge({largest - header.ack_run + 1, largest}, acked);
  const bool is_complete = (header.flags & wire::PacketHeader::kAckComplete) != 0;
  sent_.finish_ack(largest, is_complete, acked, context_.now);
  if (acked.packets != 0 && acked.newest_number == largest) [[likely]] {
    take_sample(acked.newest, header.hold_ns, arrival);
  }
  std::uint8_t marked_packets = 0;
  if (is_newer) marked_packets = header.marks() - std::exchange(marks_echoed_, header.marks());
  follow_ack(acked, marked_packets);
  return frames;
}

void Channel::follow_ack(const SentPackets::Acked& acked, std::uint32_t marked_packets) {
  if (acked.packets != 0 &&
      control_.wants_ack(round_trip_.delay(), round_trip_.lowest(), marked_packets)) [[unlikely]] {
    tell_controller(acked, marked_packets);
  }
  if (sent_.has_gaps()) [[unlikely]] {
    find_lost();
  }
  if (acked.packets + acked.spurious != 0) [[likely]] {
    if (liveness_.has_probed()) [[unlikely]] {
      // The timer had backed off.
      wake_by(context_.now + answer_timeout());
    }
    liveness_.heard(context_.now);
    if (rarely(is_sporadic_) && sent_.span() == 0 && !wants_ping_) put_off_timer();
  }
  context_.counters.spurious_retransmissions += acked.spurious;
  outbox_.forget_before(sent_.first_needed_frame(outbox_));
  if (control_.holdup() != Holdup::kNone && outbox_.has_unsent()) make_ready();
}

void Channel::take_sample(const SentPackets::Packet& packet, std::uint32_t hold_ns,
                          const Arrival& arrival) {
  // The longest hold that a header can state stands for any longer one too.
  if (hold_ns == saturated_ns(Duration::max())) return;
  const Duration hold(hold_ns);
  Duration whole = arrival.latest - packet.sent_at;
  if (whole < round_trip_.lowest() - round_trip_.lowest() / 8) [[unlikely]] {
    // The thread may have been descheduled between reading the clock and receiving.
    whole = context_.host.read_clock() - packet.sent_at;
  }
  round_trip_.add_answer_time(packet.asks_for_ack ? whole : std::max(whole, hold) - hold);
  // The two hosts' clocks may differ by 100 ppm, which over a long hold would look like a queue.
  const Duration drift = rarely(hold > kLazyAckDelay) ? hold / 10'000 : Duration::zero();
  const Duration in_hosts = hold + drift + Duration(packet.local_delay_ns);
  const Duration network = arrival.earliest - packet.sent_at - in_hosts;
  round_trip_.add_network_time(network, whole);
  context_.rtt.record(network);
}

// Moving the timer now costs less than having it fire when the session has left the cache.
void Channel::put_off_timer() {
  const Config& config = context_.config;
  context_.session_timers.schedule(
      *this, std::min({received_.lazy_ack_at(), liveness_.keepalive_at(true, config),
                       liveness_.keepalive_at(false, config)}));
}

[[gnu::noinline]] void Channel::send_ack() {
  if (context_.late_ack.channel == this) take_late_ack();
  PacketWriter writer = context_.tx.begin(terms_.max_datagram_bytes);
  writer.skip_header();
  const std::span<const NumberRange> older = received_.older_ranges();
  if (!older.empty()) {
    // If the oldest do not fit, they are sent again for nothing, which is safe.
    const std::size_t count = std::min(
        older.size(), (writer.room() - sizeof(wire::FrameHeader)) / sizeof(wire::AckRange));
    writer.put(
        wire::FrameHeader{.type = wire::FrameType::kAckRanges,
                          .size = static_cast<std::uint16_t>(count * sizeof(wire::AckRange))});
    for (std::size_t age = 1; age <= count; ++age) {
      const NumberRange& range = older[older.size() - age];
      const std::int64_t length = std::min<std::int64_t>(range.last - range.first + 1, 1 << 16);
      writer.put(wire::AckRange{static_cast<std::uint32_t>(range.last),
                                static_cast<std::uint32_t>(length)});
    }
  }
  // A lost response that asked for nothing is found only because this packet is then numbered.
  // And a peer that is heard from again is asked at once, however far the probes have backed off.
  if (wants_ping_ || liveness_.has_probed() ||
      (sent_.unrequested_packets() != 0 && !outbox_.has_unsent())) {
    return send_numbered(writer, outbox_.cursor(), true, true);
  }
  wire::PacketHeader& header = writer.header(make_header(wire::Kind::kData));
  header.length = static_cast<std::uint16_t>(writer.size());
  received_.acknowledge(header, context_.tx.departure(), true);
  context_.tx.commit(writer, route_);
  ++context_.counters.ack_packets_sent;
}

[[gnu::noinline]] void Channel::on_held_up(Holdup holdup) {
  if (holdup == Holdup::kRate) context_.pacing.schedule(*this, control_.next_send_at());
  // The window may have shrunk after the last packet was sent.
  if (holdup == Holdup::kWindow && !sent_.awaits_answer()) wants_ping_ = true;
}

[[gnu::noinline]] bool Channel::take_ack_ranges(std::int64_t largest, Bytes& frames,
                                                SentPackets::Acked& acked) {
  if (frames.size() < sizeof(wire::FrameHeader)) return false;
  const std::size_t size = wire::load<wire::FrameHeader>(frames.data()).size;
  frames = frames.subspan(sizeof(wire::FrameHeader));
  const std::size_t count = size / sizeof(wire::AckRange);
  if (size > frames.size() || size % sizeof(wire::AckRange) != 0 ||
      count > ReceivedPackets::kMaxOlderRanges) {
    return false;
  }
  for (std::size_t index = 0; index < count; ++index) {
    const auto range = wire::load<wire::AckRange>(frames.data() + index * sizeof(wire::AckRange));
    const std::int64_t last = std::min(wire::widen(range.last, largest), largest);
    sent_.acknowledge({last - range.count + 1, last}, acked);
  }
  frames = frames.subspan(size);
  return true;
}

[[gnu::noinline]] void Channel::tell_controller(const SentPackets::Acked& acked,
                                                std::uint32_t marked_packets) {
  ++context_.counters.congestion_events;
  control_.on_ack({.now = context_.now,
                   .delay = round_trip_.delay(),
                   .min_rtt = round_trip_.lowest(),
                   .smoothed_rtt = round_trip_.smoothed_delay(),
                   .acked_bytes = acked.bytes,
                   .acked_packets = acked.packets,
                   .marked_packets = marked_packets,
                   .bytes_in_flight = sent_.bytes_in_flight(),
                   .sent_at = acked.newest.sent_at});
}

[[gnu::noinline]] void Channel::find_lost() {
  const SentPackets::Lost lost = sent_.find_lost(context_.now, round_trip_.answer_time(), outbox_);
  // Packets that an incomplete acknowledgement left open are timed like those that asked.
  wake_by(std::min(sent_.loss_check_at(), context_.now + answer_timeout()));
  if (outbox_.has_unsent()) make_ready();
  if (lost.packets == 0) return;
  retransmissions_ += lost.packets;
  context_.counters.retransmissions += lost.packets;
  ++context_.counters.congestion_events;
  control_.on_loss({.now = context_.now,
                    .sent_at = lost.newest_sent_at,
                    .smoothed_rtt = round_trip_.smoothed_delay(),
                    .lost_bytes = lost.bytes,
                    .bytes_in_flight = sent_.bytes_in_flight(),
                    .after_timeout = liveness_.has_probed()});
}

Time Channel::probe_at(bool is_busy) const {
  const Config& config = context_.config;
  if (sent_.packets_in_flight() == 0 && !wants_ping_)
    return liveness_.keepalive_at(is_busy, config);
  const bool is_prompt = awaits_answer() || sent_.has_gaps();
  return liveness_.probe_at(
      answer_timeout() +
          (is_prompt ? Duration::zero() : lazy_ack_timeout(sent_.unrequested_packets() < 2)),
      is_busy, config);
}

bool Channel::run_timers(bool is_busy) {
  const Time now = context_.now;
  if (!is_busy) liveness_.awaiting(now, false);
  if (liveness_.dead_at(is_busy, context_.config) <= now) return false;
  if (sent_.loss_check_at() <= now) find_lost();
  if (received_.lazy_ack_at() <= now) {
    received_.make_urgent();
    make_ready();
  }
  if (probe_at(is_busy) <= now) {
    if (sent_.packets_in_flight() != 0) ++context_.counters.probes_sent;
    liveness_.awaiting(now, is_busy);
    liveness_.probed(now, static_cast<std::uint8_t>(context_.jitter()), is_busy, context_.config);
    ping();
  }
  return true;
}

Time Channel::next_timer(bool is_busy) const {
  return std::min({liveness_.dead_at(is_busy, context_.config), sent_.loss_check_at(),
                   received_.is_urgent() ? kNever : received_.lazy_ack_at(), probe_at(is_busy)});
}

void Channel::trim() {
  sent_.trim();
  outbox_.forget_before(sent_.first_needed_frame(outbox_));
  outbox_.trim();
  received_.trim();
  is_trimmed_ = true;
}

void Channel::stop_sending() {
  Timer<PacingTag>::cancel();
  is_sporadic_ = false;
  control_.set_holdup(Holdup::kNone, context_.now, context_.counters);
}

}  // namespace rpc::detail
