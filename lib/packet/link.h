// One end of a connection between two endpoints, at the level of packets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "lib/base/assert.h"
#include "lib/base/branch.h"
#include "lib/congestion/algorithms.h"
#include "lib/congestion/send_control.h"
#include "lib/packet/dialer.h"
#include "lib/packet/link_context.h"
#include "lib/packet/link_owner.h"
#include "lib/packet/liveness.h"
#include "lib/packet/received_packets.h"
#include "lib/packet/rtt_estimator.h"
#include "lib/packet/send_buffer.h"
#include "lib/packet/sent_packets.h"
#include "lib/packet/wire.h"

namespace rpc::detail {

class Acceptor;
class Secrets;

/// Carries opaque bytes at the pace that congestion control allows. Each packet is delivered at
/// most once, and is either acknowledged or reported lost to the owner.
///
/// link.cc has the data path, link_lifetime.cc opening and closing, link_sharing.cc what the links
/// to one peer share, and link_path.cc path MTU discovery and migration.
class Link : public ListNode<ReadyTag>,
             public ListNode<SharedWindowTag>,
             public Timer<LinkTimerTag>,
             public Timer<PacingTag> {
 public:
  enum class State : std::uint8_t {
    kOpen,
    kDialing,
    /// Accepted, but no data has arrived yet. The key exchange may be running, or have failed.
    kHalfOpen,
    /// The owner has closed the link, and the Close is being sent.
    kClosing,
    kFinished,
  };

  /// Whether to send no Close, one, or a clean Close that is repeated until the peer confirms it.
  enum class CloseMode : std::uint8_t { kSilent, kOnce, kClean };

  /// Whether the owner has chunks to send. Time spent `kBlocked` counts as waiting for grants.
  enum class Chunks : std::uint8_t { kNone, kReady, kBlocked };

  /// Must be followed by `dial` or `accept`.
  Link(LinkContext& context, LinkOwner& owner, const PreparedAlgorithm& algorithm);
  ~Link();

  const LinkContext& context() const { return context_; }
  LinkOwner& owner() const { return owner_; }
  std::uint32_t id() const { return id_; }
  State state() const { return state_; }
  bool is_initiator() const { return is_initiator_; }
  /// The route and the peer are valid once the link has been accepted or has opened.
  const Route& route() const { return peer_->route; }
  PeerId peer() const { return peer_->id; }
  std::unique_ptr<PeerAttachment>& peer_attachment() const { return peer_->attachment; }
  std::uint64_t token() const { return token_; }
  /// Null unless the link is an initiator that has not opened.
  const Dialer* dialer() const { return dialer_.get(); }

  /// Null unless the link is encrypted and has finished its key exchange.
  LinkKeys* keys() const { return keys_.get(); }

  /// The next four are valid once the link has opened.
  std::uint32_t window_packets() const { return sent_.window(); }
  std::uint32_t datagram_bytes() const { return datagram_bytes_; }
  std::uint32_t max_payload_bytes() const {
    return wire::max_payload_bytes(datagram_bytes_, trailer_bytes_);
  }
  const wire::Parameters& peer_parameters() const { return peer_parameters_; }

  void dial(DialQueues& destinations, std::string_view address, std::string server_name,
            std::uint64_t nonce);
  void accept(const NegotiatedParameters& negotiated, std::uint64_t cookie);
  void close(Cause cause, CloseMode mode);
  /// Drops the link silently, since the owner has not had `on_open` yet.
  void drop_half_open() { finish(); }

  /// The probe timeout (PTO): how long a requested acknowledgement may take.
  Duration probe_timeout() const { return rtt_.probe_timeout(); }

  std::uint32_t window_bytes() const { return control_.window_bytes(); }
  bool has_rate_limit() const { return control_.has_rate_limit(); }
  Duration min_rtt() const { return rtt_.min(); }
  Time heard_at() const { return liveness_.heard_at(); }
  /// The last acknowledgement on any link to the peer.
  Time peer_heard_at() const { return std::max(heard_at(), peer_->heard_at); }

  /// Replaces the controller at once if the link is open.
  void set_congestion_control(const PreparedAlgorithm& algorithm, double rate_limit_gbps);
  SessionStats stats() const;

  /// Reserves up to `max_payload_bytes()` contiguous bytes in one packet, and schedules `transmit`.
  /// The bytes must be filled before that runs.
  std::byte* write(std::size_t size) {
    RPC_ASSERT(state_ == State::kOpen && size != 0 && size <= max_payload_bytes());
    if (!buffer_.has_room(size)) open_packet(size);
    return buffer_.append(size);
  }

  /// Whether `write(size)` finds room without reorganizing the send buffer.
  bool can_write(std::size_t size) const {
    return buffer_.has_room(size) || buffer_.can_open(size);
  }

  /// Prefetches the memory in which the next packet will be built, tracked and timed.
  void prefetch_buffers() const {
    Timer<LinkTimerTag>::prefetch_neighbors();
    buffer_.prefetch_next();
    sent_.prefetch_next();
  }

  /// Identifies the packet of the last write, for `has_sent`. A packet counts as unsent during
  /// `LinkOwner::revise`.
  std::uint64_t write_position() const { return buffer_.position(); }
  bool has_sent(std::uint64_t position) const { return buffer_.was_popped(position); }
  std::uint64_t bytes_sent() const { return sent_.bytes_sent(); }

  /// Makes every packet that is now queued go through `LinkOwner::revise` before it is sent.
  void revise_queued() { revise_from_ = Time::min(); }

  /// The link alternates between chunks and written packets.
  void set_chunks(Chunks chunks) {
    if (std::exchange(chunks_, chunks) != chunks) make_ready();
  }

  bool has_unsent() const { return !buffer_.empty() || chunks_ == Chunks::kReady; }

  /// Whether every packet has been acknowledged or reported lost.
  bool is_settled() const { return !has_unsent() && sent_.packets_in_flight() == 0; }

  /// Sends a probe if necessary, so that the peer acknowledges at once what it would otherwise
  /// delay.
  void request_immediate_ack() {
    if (sent_.packets_since_ack_request() != 0 && !sent_.awaits_ack() && !wants_probe_)
      schedule_probe();
  }

  /// `LinkOwner::on_flooded` is called if the link is blocked with more packets than this queued.
  void set_queue_limit(std::uint32_t packets) { queue_limit_ = packets; }

  /// Has `Multiplexer::flush` call `transmit`. Scheduling is round-robin among peers, and then
  /// among each peer's links.
  void make_ready() {
    if (ListNode<ReadyTag>::is_linked()) return;
    if (rarely(peer_->first_ready != nullptr)) return peer_->other_ready.push_back(*this);
    peer_->first_ready = this;
    context_.ready.push_back(*this);
  }

  /// Takes the link off the endpoint's ready queue, and queues the next ready link of the same
  /// peer.
  void dequeue_ready() {
    ListNode<ReadyTag>::unlink();
    peer_->first_ready = nullptr;
    if (rarely(!peer_->other_ready.empty())) peer_->other_ready.pop_front().make_ready();
  }

  /// Schedules `transmit` after every later packet and timer, for an owner that is waiting to
  /// close.
  void transmit_after_each_event() {
    is_always_ready_ = true;
    make_ready();
  }

  /// Moves as many packets as the windows and pacing allow to the TxQueue, which must have room.
  void transmit();

  /// If true, the link's datagrams must go through `fit_to_path` after they are sealed.
  bool exceeds_path_mtu() const { return peer_->mtu.limit_bytes() < datagram_bytes_; }
  void fit_to_path(std::size_t first);

  /// Whether the packet belongs to this link. Valid once the handshake has assigned a token.
  bool matches(const wire::PacketHeader& header) const { return header.token == ~token_; }
  bool matches(Bytes datagram) const {
    return datagram.size() >= sizeof(wire::PacketHeader) &&
           matches(wire::header_at(datagram.data()));
  }

  /// Handles a kData that `matches`. `deliver(payload)` returns whether the payload was well
  /// formed.
  template <typename Deliver>
  wire::Verdict on_data(const wire::PacketHeader& header, Bytes payload, const Arrival& arrival,
                        Deliver deliver);

  /// Header prediction, as in TCP. `on_data` must have just accepted the first of `packets`, in
  /// plaintext. Returns the end of those that arrived with it, follow it in order, and acknowledge
  /// nothing new.
  const RxPacket* end_of_predicted(std::span<const RxPacket> packets, const Arrival& arrival) const;
  /// Like `on_data`, for leading predicted packets that the owner has processed. The link must not
  /// have sent since `end_of_predicted`. Returns their total size. A new `kWantsMarks` is noticed
  /// only by the next `on_data`.
  std::size_t on_predicted(std::span<const RxPacket> packets, const Arrival& arrival);
  /// The owner may have processed part of a malformed packet, which a Close then has to admit.
  void on_malformed() { saw_malformed_ = true; }

  /// Called after `on_data` if the packet had an ECN CE mark.
  void on_congestion_mark(wire::PacketNumber number);
  wire::Verdict on_ack(const wire::PacketHeader& header, Bytes ranges, const Arrival& arrival);
  /// Fills in `whole` if this piece completes a datagram.
  wire::Verdict on_piece(const wire::PieceHeader& header, Bytes bytes,
                         std::vector<std::byte>& whole);
  wire::Verdict on_path_message(const wire::PacketHeader& header, Bytes payload,
                                const RxPacket& source, const Secrets& secrets);
  wire::Verdict on_handshake(const wire::Handshake& message);
  wire::Verdict on_crypto(const wire::PacketHeader& header, Bytes payload);
  void on_close(const wire::PacketHeader& header);
  wire::Verdict on_reset(Bytes proof);
  /// See `Dialer::retire_token`. The link must be dialing.
  bool retire_token(std::uint64_t peer_token) { return dialer_->retire_token(peer_token); }

  /// Asks the transport whether the peer still exists. If not, the timer checks again and reports
  /// it.
  void check_peer_presence();

  /// Runs one step of the key exchange, when the KeyExchangeQueue schedules it.
  void run_key_exchange(Acceptor& acceptor);

  /// Timeouts are compared with `received_at`, the last time that the endpoint polled for packets.
  void on_timer(Time received_at);

  /// Only moves the timer earlier. It recomputes its deadline when it fires, so traffic that
  /// postpones a timeout costs no work in the timing wheel.
  void wake_by(Time time) {
    if (rarely(time < Timer<LinkTimerTag>::due())) context_.timers.schedule(*this, time);
  }

 private:
  void open(const NegotiatedParameters& negotiated);
  void on_dial_outcome(Dialer::Outcome outcome);
  void start_controller(std::uint32_t max_window_bytes);
  /// Handles a packet that arrives while the link is not open. Returns whether that opened it.
  bool open_on_packet();
  void transmit_while_not_open();
  void finish();

  void join_peer(const Route& route);
  void leave_peer();
  void leave_ready_queue() {
    peer_->first_ready == this ? dequeue_ready() : ListNode<ReadyTag>::unlink();
  }
  void release_shares();
  void transmit_with_shared_window();
  void transmit_within_share();
  bool has_several_packets() const { return buffer_.size() > 1 || chunks_ != Chunks::kNone; }
  bool awaits_shared_window() const { return ListNode<SharedWindowTag>::is_linked(); }
  std::uint32_t cost_in_flight() const;
  void set_window_cost(std::uint32_t cost);
  void share_ack(SentPackets::Acked acked, Time now);
  bool needs_no_timer_soon() const;
  void update_backlog();
  void set_backlog(std::uint32_t bytes);

  void send_path_message(const Route& to, wire::PathMessage message,
                         std::size_t datagram_bytes = 0);
  void probe_sizes(std::uint32_t least, std::uint32_t most);
  void detect_black_hole(Time now);
  void validate_and_migrate(const Route& from, std::uint64_t proof, const Secrets& secrets);

  void open_packet(std::size_t size);
  /// A turn is one call of `transmit`. It queues data, and then any Ack or probe that is due.
  void take_turn();
  void take_general_turn(std::byte* last);
  void end_turn(Time now);
  void send_or_delay_ack();
  Blocker find_blocker(Time now) const;
  std::byte* send_buffered(Time now);
  std::byte* send_revised(Time now);
  std::byte* send_chunks(Time now);
  std::byte* send_more_buffered(std::byte* first);
  template <typename Fill>
  std::uint32_t extend_run(std::byte* first, std::uint64_t available, Fill fill);
  std::uint32_t bytes_per_ack() const { return control_.window_bytes() / 4; }
  std::byte* end_run(std::byte* last);
  void send_from_buffer(std::span<std::byte> packet, Time now);
  void prepare_packet(std::byte* head, SentPacket packet);
  void request_ack(std::byte* head, wire::PacketNumber number);
  void request_ack(std::byte* head) { request_ack(head, sent_.next_number() - 1); }
  void on_blocked(Blocker blocker, std::byte* last, Time now);
  /// Whether the last packet requested no acknowledgement, and nothing is queued behind it. A bare
  /// Ack would then stop the peer's probes, and a loss of that packet would go unnoticed.
  bool has_reply_without_ack_request() const {
    return sent_.packets_since_ack_request() != 0 && !has_unsent();
  }
  void send_ack_or_probe();
  void send_ack();
  void send_truncated_ack(wire::PacketHeader header);
  /// A probe is an empty data packet that requests an acknowledgement. `send_ack_or_probe` builds
  /// it at the end of the link's next turn.
  void schedule_probe() {
    wants_probe_ = true;
    make_ready();
  }
  wire::PacketHeader make_header(wire::Kind kind) const {
    return {.kind = kind, .link = peer_id_, .token = token_};
  }
  Time departure() const { return context_.clock.now() + Duration(context_.tx.backlog_ns()); }

  Time departure_of(const SentPacket& packet) const;

  void schedule_ack(Time arrived_at);
  void start_reading_marks();
  bool process_ack(const wire::PacketHeader& header, const Arrival& arrival);
  bool process_ack_ranges(const wire::PacketHeader& header, Bytes ranges, const Arrival& arrival);
  void on_acked(SentPackets::Acked acked, const wire::PacketHeader& header, const Arrival& arrival);
  void measure(SentPackets::Acked acked, const wire::PacketHeader& header, const Arrival& arrival);
  bool is_sampled_by_peer(SentPackets::Acked acked, Time now) const;
  /// Returns the whole round trip.
  Duration take_sample(const SentPacket& packet, Duration ack_delay, const Arrival& arrival);
  void detect_lost(Time now, bool after_timeout);

  void run_open_timers(Time now);
  void discount_unsent_probe(Time now);
  Time ack_due_at() const;
  Time probe_at(bool is_busy) const;

  LinkContext& context_;
  LinkOwner& owner_;
  /// The token in this side's packets. The peer's packets carry its complement.
  std::uint64_t token_ = 0;
  std::uint32_t id_;
  std::uint32_t peer_id_ = 0;
  std::uint32_t queue_limit_ = ~0U;
  std::uint16_t datagram_bytes_ = 0;
  std::uint8_t trailer_bytes_ = 0;
  State state_ = State::kDialing;
  Chunks chunks_ = Chunks::kNone;
  bool wants_probe_ = false;
  bool is_always_ready_ = false;
  std::uint8_t marks_seen_ = 0;
  /// The flags that every data packet has.
  std::uint8_t data_flags_ = 0;
  bool is_initiator_ : 1 = false;
  bool is_chunks_turn_ : 1 = false;
  bool saw_malformed_ : 1 = false;
  /// Whether the link was accepted and has opened, and so is counted in `AcceptStats`.
  bool is_in_accept_stats_ : 1 = false;
  /// Whether the transport last found the peer. Stays `kUnknown` if it could not tell when the link
  /// opened.
  Presence presence_ : 2 = Presence::kUnknown;
  /// The Close that is being sent.
  struct {
    Cause cause = Cause::kNone;
    bool is_clean : 1 = false;
    bool is_due : 1 = false;
    std::uint8_t tries : 6 = 0;
  } close_;
  Peer* peer_;
  std::unique_ptr<LinkKeys> keys_;

  SendBuffer buffer_;
  /// Packets that are still queued after this time are revised before they are sent.
  Time revise_from_;
  SentPackets sent_;
  ReceivedPackets received_;
  [[no_unique_address]] Liveness liveness_;
  /// This link's share of `Peer::window`.
  std::uint32_t window_cost_ = 0;
  /// When to free the buffers, or `kNever` once they are freed. Probes do not postpone it.
  Time trim_at_ = kNever;
  /// Acknowledgements before this time skip RTT sampling and the controller, unless they report ECN
  /// marks. `Time()` makes the next acknowledgement count.
  Time measure_from_;
  SendControl control_;
  RttEstimator rtt_;

  /// The packet number space of Ack, Path and Close packets, in each direction.
  wire::PacketNumber next_control_number_ = wire::kFirstNumber;
  wire::PacketNumber peer_control_end_ = wire::kFirstNumber;
  /// This link's share of `Peer::backlog_bytes`.
  std::uint32_t backlog_bytes_ = 0;
  wire::Parameters peer_parameters_{};
  const PreparedAlgorithm* algorithm_;
  std::uint64_t retransmissions_ = 0;
  std::unique_ptr<Dialer> dialer_;
  /// Set while an accepted link is half-open. An initiator's exchange belongs to its Dialer.
  std::unique_ptr<KeyExchange> exchange_;
  std::uint64_t cookie_ = 0;
};

template <typename Deliver>
wire::Verdict Link::on_data(const wire::PacketHeader& header, Bytes payload, const Arrival& arrival,
                            Deliver deliver) {
  if (rarely(state_ != State::kOpen) && !open_on_packet()) return wire::Verdict::kAccepted;
  const wire::PacketNumber number = header.number;
  if (rarely(!received_.is_new(number))) return wire::Verdict::kDuplicate;
  // Every data packet carries an acknowledgement, which covers nothing new if it ends at `oldest`.
  if (header.ack != sent_.oldest() && rarely(!process_ack(header, arrival))) {
    return wire::Verdict::kMalformed;
  }
  // A probe has no payload, and is never declined.
  if (rarely(peer_->is_backlogged) && !is_initiator_ && !payload.empty()) {
    return wire::Verdict::kDeclined;
  }
  // An acknowledgement means that the payload was processed, so a malformed packet gets none.
  if (rarely(!deliver(payload))) {
    on_malformed();
    return wire::Verdict::kMalformed;
  }
  if (rarely((header.flags & wire::PacketHeader::kWantsMarks) != 0) && !context_.are_marks_wanted)
    start_reading_marks();
  received_.record(number, header, arrival.earliest);
  schedule_ack(arrival.latest);
  return wire::Verdict::kAccepted;
}

inline const RxPacket* Link::end_of_predicted(std::span<const RxPacket> packets,
                                              const Arrival& arrival) const {
  const RxPacket* packet = packets.data() + 1;
  // Predicted packets leave `largest_arrived_at` as it is, so it must already be their arrival. It
  // is older if the first packet filled a gap.
  if (rarely(received_.has_gaps()) || rarely(received_.largest_arrived_at() != arrival.earliest) ||
      rarely(peer_->is_backlogged) || rarely(state_ != State::kOpen)) {
    return packet;
  }
  const RxPacket* const end = packets.data() + packets.size();
  const std::uint32_t waited_ns = packets.front().waited_ns;
  wire::HeaderPrediction prediction(id_, ~token_, received_.end(), sent_.oldest());
  for (; packet != end && usually(prediction.matches(packet->data)); ++packet) {
    if (rarely(packet->waited_ns != waited_ns) || rarely(packet->congestion_marked)) break;
    prediction.advance();
  }
  return packet;
}

inline std::size_t Link::on_predicted(std::span<const RxPacket> packets, const Arrival& arrival) {
  std::size_t bytes = 0;
  std::uint8_t flags = 0;
  for (const RxPacket& packet : packets) {
    bytes += packet.data.size();
    flags |= wire::header_at(packet.data.data()).flags;
  }
  received_.record_next(packets.size(), flags);
  schedule_ack(arrival.latest);
  return bytes;
}

inline void Link::schedule_ack(Time arrived_at) {
  // A link that is ready, as after a reply, takes care of the acknowledgement in its next turn.
  if (ListNode<ReadyTag>::is_linked()) return;
  if (received_.is_urgent() || rarely(is_always_ready_)) return make_ready();
  // The timer sends the delayed acknowledgement, and notices if the payload made the owner busy.
  wake_by(arrived_at + context_.config.ack_delay);
}

}  // namespace rpc::detail
