// The packet layer of a session: it delivers each frame at least once, at the pace allowed.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/base/branch.h"
#include "lib/base/prefetch.h"
#include "lib/congestion/algorithms.h"
#include "lib/congestion/send_control.h"
#include "lib/protocol/arrival.h"
#include "lib/protocol/context.h"
#include "lib/protocol/liveness.h"
#include "lib/protocol/outbox.h"
#include "lib/protocol/received_packets.h"
#include "lib/protocol/round_trip.h"
#include "lib/protocol/sent_packets.h"
#include "lib/protocol/wire.h"

namespace rpc::detail {

/// What the handshake established.
struct Agreement {
  Route route;
  std::uint64_t token = 0;
  std::uint32_t peer_session = 0;
  wire::Limits peer_limits;
  Duration round_trip{};
};

/// What came of asking for the bytes of a frame.
enum class Written : std::uint8_t { kDone, kNoRoom, kObsolete };

inline Written write_small(const QueuedFrame& frame, PacketWriter& writer) {
  if (rarely(writer.room() < sizeof(frame.header) + frame.header.size)) return Written::kNoRoom;
  writer.put_frame(frame.header, frame.payload);
  return Written::kDone;
}

class Channel : public ListNode<ReadyTag>, public Timer<SessionTimerTag>, public Timer<PacingTag> {
 public:
  Channel(Context& context, std::uint32_t index, bool is_initiator)
      : context_(context), index_(index), is_initiator_(is_initiator) {
    terms_.max_message_bytes = context.config.limits.max_message_bytes;
  }

  Context& context() const { return context_; }
  std::uint32_t index() const { return index_; }
  bool is_initiator() const { return is_initiator_; }
  const Route& route() const { return route_; }
  std::uint64_t token() const { return token_; }

  /// The agreed sizes and slots, with the peer's windows. There are no slots until it is open.
  const wire::Limits& terms() const { return terms_; }

  void queue(wire::FrameType type, CallKey call) {
    outbox_.push_name(type, call);
    make_ready();
  }

  /// Whether a message can be queued as a small one, without allocating.
  bool takes_small(std::size_t size) const {
    return usually(!Payload::needs_block(size)) && usually(size <= terms_.max_message_bytes) &&
           usually(outbox_.has_room());
  }
  void make_room() { outbox_.make_room(); }

  /// For a message that `takes_small` allows. Returns its position in the outbox.
  std::uint32_t queue_small(wire::FrameType type, CallKey call, MethodId method, Bytes payload) {
    const std::uint32_t position = outbox_.push_small(type, call, method, payload);
    make_ready();
    return position;
  }

  QueuedFrame* find_unsent_request(std::uint32_t position, std::uint64_t call_id) {
    return outbox_.find_unsent_request(position, call_id);
  }

  void make_ready() {
    if (!ListNode<ReadyTag>::is_linked()) context_.ready.push_back(*this);
  }

  /// The timer finds its real time when it fires, and need not move later. So traffic that keeps a
  /// timeout from being reached costs no work in the wheel.
  void wake_by(Time time) {
    if (time < Timer<SessionTimerTag>::due()) [[unlikely]] {
      context_.session_timers.schedule(*this, time);
    }
  }

  /// For a session that is about to send, and may not be in the cache.
  void prefetch() const {
    prefetch_object(*this);
    sent_.prefetch_next();
  }

  /// The large messages that have sent all that was granted.
  std::uint32_t messages_awaiting_grants = 0;

  /// How the peer is getting on with its large messages.
  struct FragmentProgress {
    void restart(Time now) {
      at = now;
      bytes = 0;
    }

    /// Its last headway, or the first admission after its last fragment.
    Time at;
    /// What has been stored since then.
    std::uint32_t bytes = 0;
    std::uint32_t admitted_messages : 24 = 0;
    bool is_since_admission : 1 = false;
  } fragment_progress;

  /// Replaces the controller at once if the channel is open.
  void set_congestion_control(const PreparedAlgorithm& algorithm, double rate_limit_gbps);
  SessionStats stats(Time now) const;

  /// Takes the context's LateAck, which must be this channel's.
  void take_late_ack();

  void postpone(std::uint32_t number, Time left_at) { sent_.postpone(number, left_at); }

 protected:
  void open(const Agreement& agreement);

  /// Takes in a packet. `on_frames(Bytes)` returns whether the frames were well formed.
  template <typename OnFrames>
  wire::Verdict receive(const wire::PacketHeader& header, Bytes frames, const Arrival& arrival,
                        OnFrames on_frames);

  /// Sends what the queue has room for. `write(QueuedFrame&, PacketWriter&)` returns `Written`. It
  /// is asked for every frame but the small ones that leave for the first time.
  template <typename Write>
  void transmit(Write write);

  /// Returns false when the peer counts as dead.
  bool run_timers(bool is_busy);
  Time next_timer(bool is_busy) const;

  /// Sends an empty packet that asks for an acknowledgement.
  void ping() {
    wants_ping_ = true;
    make_ready();
  }

  /// Whether every frame has been acknowledged.
  bool is_settled() const { return !outbox_.has_unsent() && sent_.packets_in_flight() == 0; }
  bool has_unsent() const { return outbox_.has_unsent(); }
  bool has_unrequested_packets() const { return sent_.unrequested_packets() != 0; }
  bool awaits_answer() const { return sent_.awaits_answer() || wants_ping_; }

  /// Whether more has piled up than a peer that follows the protocol can cause.
  bool is_flooded() const {
    return rarely(outbox_.unsent_count() > max_unsent_frames_) ||
           rarely(sent_.span() > 3 * kMaxWindowPackets);
  }

  /// When to call `trim`, once it is settled. Probes do not put it off.
  Time trim_at() const { return is_trimmed_ ? kNever : frames_sent_at_ + kTrimDelay; }
  void trim();

  /// Stops pacing, and closes the account of time spent held up.
  void stop_sending();

  /// How long an acknowledgement that was asked for may take.
  Duration answer_timeout() const {
    return std::max(round_trip_.timeout(), context_.config.min_probe_timeout);
  }

  wire::PacketHeader make_header(wire::Kind kind) const {
    return {.kind = kind,
            .flags = is_initiator_ ? wire::PacketHeader::kFromInitiator : std::uint8_t{0},
            .length = sizeof(wire::PacketHeader),
            .session_and_marks = peer_session_,
            .token = token_};
  }

 private:
  static constexpr std::uint32_t kPacketsPerAck = 16;

  /// How much longer an acknowledgement may take if no packet asked for it.
  static Duration lazy_ack_timeout(bool is_lone_packet) {
    return 2 * (is_lone_packet ? kLoneAckDelay : kLazyAckDelay);
  }

  bool is_window_full(std::uint32_t more_bytes = 0, std::uint32_t more_packets = 0) const {
    return rarely(sent_.bytes_in_flight() + more_bytes >= control_.window_bytes()) ||
           rarely(sent_.packets_in_flight() + more_packets >= terms_.window_packets) ||
           rarely(sent_.span() >= 2 * kMaxWindowPackets);
  }

  Holdup find_holdup() const {
    if (!outbox_.has_unsent())
      return rarely(messages_awaiting_grants != 0) ? Holdup::kGrant : Holdup::kNone;
    if (is_window_full()) return Holdup::kWindow;
    if (rarely(control_.is_paced()) && control_.next_send_at() > context_.now) return Holdup::kRate;
    return Holdup::kNone;
  }

  template <typename Write>
  void send_frames(Write& write);
  bool needs_ack(std::uint32_t bytes, bool is_only_responses) const;
  void send_numbered(PacketWriter& writer, std::uint32_t frames_begin, bool asks_for_ack,
                     bool lists_ranges);
  void send_ack();
  void on_held_up(Holdup holdup);

  bool receive_acks(const wire::PacketHeader& header, Bytes& frames, const Arrival& arrival);
  /// Returns the frames that follow them, or nothing if they are malformed.
  std::optional<Bytes> take_acks(const wire::PacketHeader& header, Bytes frames,
                                 const Arrival& arrival);
  bool take_ack_ranges(std::int64_t largest, Bytes& frames, SentPackets::Acked& acked);
  void take_sample(const SentPackets::Packet& packet, std::uint32_t hold_ns,
                   const Arrival& arrival);
  void follow_ack(const SentPackets::Acked& acked, std::uint32_t marked_packets);
  void tell_controller(const SentPackets::Acked& acked, std::uint32_t marked_packets);
  void put_off_timer();
  void find_lost();
  Time probe_at(bool is_busy) const;
  void start_controller();

  Context& context_;
  std::uint64_t token_ = 0;
  std::uint32_t index_;
  std::uint32_t peer_session_ = 0;
  wire::Limits terms_;
  std::uint32_t max_unsent_frames_ = 0;
  bool is_initiator_;
  bool wants_ping_ = false;
  bool is_trimmed_ = true;
  /// Whether its last frames followed a pause, so that a timer is likely to fire before the next.
  bool is_sporadic_ = false;
  std::uint8_t marks_echoed_ = 0;
  Route route_;
  Outbox outbox_;
  SentPackets sent_;
  ReceivedPackets received_;
  Liveness liveness_;
  RoundTrip round_trip_;
  std::uint64_t bytes_sent_ = 0;
  Time frames_sent_at_;
  SendControl control_;
  const PreparedAlgorithm* algorithm_ = nullptr;
  std::uint64_t retransmissions_ = 0;
};

template <typename OnFrames>
wire::Verdict Channel::receive(const wire::PacketHeader& header, Bytes frames,
                               const Arrival& arrival, OnFrames on_frames) {
  const bool is_numbered = usually((header.flags & wire::PacketHeader::kNumbered) != 0);
  const std::int64_t number = received_.widen(header.number);
  if (is_numbered && rarely(!received_.is_new(number))) {
    return wire::Verdict::kDuplicate;
  }
  if (!receive_acks(header, frames, arrival)) [[unlikely]] {
    return wire::Verdict::kMalformed;
  }
  if (!is_numbered) return frames.empty() ? wire::Verdict::kAccepted : wire::Verdict::kMalformed;
  // An acknowledgement says that the frames took effect, so a bad packet must not get one.
  if (!on_frames(frames)) [[unlikely]] {
    return wire::Verdict::kMalformed;
  }
  received_.record(number, header, arrival);
  if (received_.is_urgent()) make_ready();
  // A request may have made the session busy.
  wake_by(std::min(received_.lazy_ack_at(), arrival.latest + context_.config.busy_probe_interval));
  return wire::Verdict::kAccepted;
}

template <typename Write>
void Channel::transmit(Write write) {
  // A list of ranges does not fit beside a full frame, so it goes first and alone.
  if (rarely(!received_.older_ranges().empty()) && received_.has_news()) send_ack();
  Holdup holdup = find_holdup();
  for (; holdup == Holdup::kNone && outbox_.has_unsent(); holdup = find_holdup()) {
    if (!context_.tx.has_room()) [[unlikely]] {
      control_.set_holdup(Holdup::kQueue, context_.now, context_.counters);
      return make_ready();
    }
    send_frames(write);
  }
  control_.set_holdup(holdup, context_.now, context_.counters);
  if (holdup != Holdup::kNone) [[unlikely]] {
    on_held_up(holdup);
  }
  if (usually(!wants_ping_) && usually(!received_.is_urgent())) return;
  if (!context_.tx.has_room()) return make_ready();
  send_ack();
}

template <typename Write>
void Channel::send_frames(Write& write) {
  PacketWriter writer = context_.tx.begin(terms_.max_datagram_bytes);
  writer.skip_header();
  const std::uint32_t frames_begin = outbox_.cursor();
  bool is_only_responses = true;
  std::uint32_t frames_left = context_.config.max_frames_per_packet;
  do {
    // Writing may queue another frame, which moves the outbox.
    QueuedFrame& frame = outbox_.next();
    const bool is_response = frame.type() == wire::FrameType::kResponse;
    if (usually(frame.is_small) && usually(!frame.is_resend)) {
      if (write_small(frame, writer) == Written::kNoRoom) break;
      is_only_responses &= is_response;
    } else {
      const bool is_fresh_response = is_response && !frame.is_resend;
      const Written written = write(frame, writer);
      if (written == Written::kNoRoom) break;
      if (written == Written::kObsolete) {
        outbox_.skip();
        continue;
      }
      is_only_responses &= is_fresh_response;
    }
    outbox_.advance();
    if (--frames_left == 0) break;
  } while (outbox_.has_unsent());

  const auto bytes = static_cast<std::uint32_t>(writer.size());
  if (bytes == sizeof(wire::PacketHeader)) [[unlikely]] {
    // The packet before these frames was not the last, and so may have asked for nothing.
    wants_ping_ |= sent_.unrequested_packets() != 0;
    return outbox_.forget_before(sent_.first_needed_frame(outbox_));
  }
  if (control_.is_paced()) [[unlikely]] {
    control_.on_paced_send(bytes, context_.now);
  }
  is_sporadic_ = context_.now - frames_sent_at_ > context_.config.min_probe_timeout;
  frames_sent_at_ = context_.now;
  send_numbered(writer, frames_begin, needs_ack(bytes, is_only_responses), false);
}

inline bool Channel::needs_ack(std::uint32_t bytes, bool is_only_responses) const {
  // The caller is timing its request, so it will probe if the answer to that is lost.
  const bool is_covered_by_peer = is_only_responses && received_.is_requested();
  if (!outbox_.has_unsent() && !is_covered_by_peer) return true;
  if (rarely(sent_.unrequested_packets() + 1 >= kPacketsPerAck)) return true;
  if (rarely(sent_.unrequested_bytes() + bytes >= control_.window_bytes() / 4)) return true;
  if (!outbox_.has_unsent()) return false;
  if (is_window_full(bytes, 1) && !sent_.awaits_answer()) return true;
  return rarely(control_.is_paced()) &&
         control_.next_send_at() - context_.now >= round_trip_.smoothed_delay();
}

inline void Channel::send_numbered(PacketWriter& writer, std::uint32_t frames_begin,
                                   bool asks_for_ack, bool lists_ranges) {
  const Time now = context_.now;
  const Time departure = context_.tx.departure();
  const auto bytes = static_cast<std::uint16_t>(writer.size());
  wire::PacketHeader& header = writer.header(make_header(wire::Kind::kData));
  header.flags |= wire::PacketHeader::kNumbered;
  if (asks_for_ack) header.flags |= wire::PacketHeader::kAckRequest;
  header.length = bytes;
  header.number = static_cast<std::uint32_t>(sent_.next_number());
  header.oldest_distance = static_cast<std::uint16_t>(sent_.span());
  received_.acknowledge(header, departure, lists_ranges);
  context_.tx.commit(writer, route_, {index_, header.number});

  if (!sent_.awaits_answer() && (asks_for_ack || sent_.unrequested_packets() < 2)) {
    // An acknowledgement that was put aside covers all that is in flight.
    const bool is_lone = sent_.unrequested_packets() == 0 || context_.late_ack.channel == this;
    liveness_.sent(departure);
    wake_by(departure + (asks_for_ack ? answer_timeout() : lazy_ack_timeout(is_lone)));
  }
  sent_.add({.sent_at = now,
             .local_delay_ns = saturated_ns(departure - now),
             .frames_begin = frames_begin,
             .frames_end = outbox_.cursor(),
             .bytes = bytes,
             .asks_for_ack = asks_for_ack});
  wants_ping_ &= !asks_for_ack;
  is_trimmed_ = false;
  bytes_sent_ += bytes;
}

inline bool Channel::receive_acks(const wire::PacketHeader& header, Bytes& frames,
                                  const Arrival& arrival) {
  LateAck& late = context_.late_ack;
  if (late.channel != this && late.channel != nullptr) late.channel->take_late_ack();
  if (usually(!frames.empty()) && usually(!sent_.has_gaps())) {
    const auto first_frame = static_cast<wire::FrameType>(frames.front());
    const std::uint32_t covered =
        header.ack_largest - static_cast<std::uint32_t>(sent_.largest_acked());
    if (covered == late.packets && usually(first_frame != wire::FrameType::kAckRanges)) return true;
    // It is routine if it comes with a call, and covers the oldest packets with no gap and no mark.
    const bool is_routine =
        usually(first_frame <= wire::FrameType::kResponse) && usually(covered <= sent_.span()) &&
        usually(covered <= header.ack_run) && usually(header.marks() == marks_echoed_);
    if (is_routine && (!arrival.is_alone || (usually(sent_.span() == 1) && !is_window_full()))) {
      if (usually(covered > late.packets)) late = {this, covered, header.hold_ns, arrival};
      return true;
    }
  }
  if (late.channel != nullptr) take_late_ack();
  const std::optional<Bytes> rest = take_acks(header, frames, arrival);
  frames = rest.value_or(Bytes());
  return rest.has_value();
}

}  // namespace rpc::detail
