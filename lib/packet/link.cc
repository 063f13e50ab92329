// The data path of an open Link: sending, acknowledgements, loss detection and probes.
#include "lib/packet/link.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "lib/base/bytes.h"

namespace rpc::detail {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(wire::PacketHeader);
constexpr std::uint32_t kPacketsPerAck = 16;

/// A packet that is sent within this time of being written is not revised.
constexpr Duration kPromptDeparture = std::chrono::microseconds(16);

/// The least time between two round-trip samples, unless the controller wants them all.
constexpr Duration kSampleInterval = std::chrono::microseconds(5);

// The link wrote this head, in its SendBuffer or in the TxQueue, and may change it until it is
// sent.
std::byte* head_of(const TxPacket& packet) { return const_cast<std::byte*>(packet.head.data()); }

}  // namespace

void Link::open_packet(std::size_t size) {
  const bool is_first = buffer_.empty();
  buffer_.open(size, [this] { return sent_.oldest_buffered(); });
  if (is_first) {
    revise_from_ = context_.clock.now() + kPromptDeparture;
    trim_at_ = revise_from_ + kTrimDelay;
  }
  make_ready();
}

void Link::transmit() {
  if (rarely(state_ != State::kOpen)) return transmit_while_not_open();
  if (rarely(peer_->has_several_links())) return transmit_with_shared_window();
  take_turn();
}

// Most turns are one run of packets that were just written. `take_general_turn` does all the rest.
void Link::take_turn() {
  const Time now = context_.clock.now();
  if (rarely(buffer_.empty()) || rarely(now > revise_from_) || rarely(chunks_ != Chunks::kNone) ||
      rarely(received_.has_gaps()) || rarely(control_.is_paced()) ||
      rarely(find_blocker(now) != Blocker::kNone)) {
    return take_general_turn(nullptr);
  }
  std::byte* const last = send_buffered(now);
  if (rarely(!buffer_.empty()) || rarely(control_.blocker() != Blocker::kNone) ||
      rarely(backlog_bytes_ != 0)) {
    return take_general_turn(last);
  }
  end_turn(now);
}

// `last` is the header of the last packet that this turn has already queued, or null. Its flags can
// change until the batch is sent.
[[gnu::flatten, gnu::noinline]] void Link::take_general_turn(std::byte* last) {
  // ACK ranges do not fit beside a full payload, so they go first in a packet of their own.
  if (rarely(received_.has_gaps()) && received_.has_pending_ack()) {
    send_ack();
    wants_probe_ |= has_reply_without_ack_request();
  }
  const Time now = context_.clock.now();
  while (has_unsent()) {
    if (const Blocker blocker = find_blocker(now); rarely(blocker != Blocker::kNone)) {
      return on_blocked(blocker, last, now);
    }
    const std::uint64_t bytes_before = sent_.bytes_sent();
    const bool has_chunks = chunks_ == Chunks::kReady;
    if (has_chunks && !buffer_.empty()) is_chunks_turn_ = !is_chunks_turn_;
    if (has_chunks && (buffer_.empty() || is_chunks_turn_)) {
      last = send_chunks(now);
    } else {
      last = rarely(now > revise_from_) ? send_revised(now) : send_buffered(now);
    }
    if (rarely(control_.is_paced()) && last != nullptr)
      control_.on_paced_send(sent_.bytes_sent() - bytes_before, now);
  }
  if (rarely(control_.blocker() != Blocker::kNone) || rarely(chunks_ == Chunks::kBlocked)) {
    return on_blocked(chunks_ == Chunks::kBlocked ? Blocker::kGrant : Blocker::kNone, last, now);
  }
  if (rarely(backlog_bytes_ != 0)) update_backlog();
  end_turn(now);
}

void Link::end_turn(Time now) {
  // This arms the probe timeout. Even if no acknowledgement is expected, the timer must check
  // whether the owner has become busy (see `LinkOwner::is_busy`).
  wake_by(now + (sent_.awaits_ack() ? probe_timeout() : context_.config.ack_delay));
  if (rarely(wants_probe_) || rarely(received_.has_pending_ack())) send_or_delay_ack();
}

[[gnu::flatten, gnu::noinline]] void Link::send_or_delay_ack() {
  if (wants_probe_ || received_.is_urgent()) return send_ack_or_probe();
  wake_by(context_.clock.now() + context_.config.ack_delay);
}

Blocker Link::find_blocker(Time now) const {
  if (rarely(sent_.bytes_in_flight() >= control_.window_bytes()) ||
      rarely(sent_.is_window_full())) {
    return Blocker::kWindow;
  }
  if (rarely(control_.is_paced()) && control_.next_send_at() > now) return Blocker::kRate;
  return usually(context_.tx.has_room()) ? Blocker::kNone : Blocker::kQueue;
}

// Ends a turn in which the link was blocked, or has just become unblocked.
[[gnu::noinline]] void Link::on_blocked(Blocker blocker, std::byte* last, Time now) {
  if (buffer_.size() > queue_limit_) return owner_.on_flooded();
  update_backlog();
  control_.set_blocker(blocker, now, context_.counters);
  if (control_.was_limited()) measure_from_ = Time();
  if (blocker == Blocker::kQueue) make_ready();
  if (blocker == Blocker::kRate) {
    context_.pacing.schedule(*this, control_.next_send_at());
    if (last != nullptr && control_.next_send_at() - now >= rtt_.smoothed_delay())
      request_ack(last);
  }
  // Only an acknowledgement can open the window. None may have been requested, if the window shrank
  // after the last packet was sent.
  if (blocker == Blocker::kWindow && !sent_.awaits_ack() && control_.window_bytes() != 0) {
    wants_probe_ = true;
    if (last != nullptr) request_ack(last);
  }
  end_turn(now);
}

// A run is a packet, and as many more as may follow it without rechecking the limits. This adds
// those others, up to `available`, and returns their number. Each copies the header of `first`.
// `fill(TxPacket&)` sets the rest of a datagram, and returns its record.
template <typename Fill>
std::uint32_t Link::extend_run(std::byte* first, std::uint64_t available, Fill fill) {
  if (rarely(control_.is_paced())) return 0;
  const auto room = [](std::uint32_t limit, std::uint32_t used) {
    return limit - std::min(limit, used);
  };
  TxQueue& tx = context_.tx;
  const std::span<TxPacket> entries = tx.free_entries();
  const auto most = std::min<std::uint64_t>({available, entries.size(), sent_.window_room()});
  const std::uint32_t most_bytes = std::min(room(control_.window_bytes(), sent_.bytes_in_flight()),
                                            room(bytes_per_ack(), sent_.bytes_since_ack_request()));

  // The loop reads copies, since the compiler assumes that a store of bytes changes any member.
  const auto header = load<std::array<std::byte, kHeaderBytes>>(first);
  const Route destination = route();
  const std::uint32_t trailer_bytes = trailer_bytes_;
  const std::uint64_t bytes_before = sent_.bytes_sent();
  const wire::PacketNumber second = sent_.next_number();
  TxPacket* entry = entries.data();
  sent_.add_run(most, most_bytes, [&](wire::PacketNumber number) {
    SentPacket record = fill(*entry);
    record.size += trailer_bytes;
    std::byte* const head = head_of(*entry);
    (entry++)->route = destination;
    store(head, header);
    store(head + offsetof(wire::PacketHeader, length), static_cast<std::uint16_t>(record.size));
    store(head + offsetof(wire::PacketHeader, number), number);
    return record;
  });
  const std::uint32_t count = sent_.next_number() - second;
  tx.add_filled(count, sent_.bytes_sent() - bytes_before - std::uint64_t{count} * trailer_bytes);
  if (rarely(tx.models_wire())) {
    for (std::uint32_t index = 0; index < count; ++index) {
      sent_[second + index].local_delay_ns = tx.backlog_ns();
      tx.add_to_backlog(entries[index].size());
    }
  }
  return count;
}

// Decides which packets of a run request an acknowledgement. Returns `last`, the last one's header.
std::byte* Link::end_run(std::byte* last) {
  // A packet that carries a requested acknowledgement, as a response does, need not request one
  // itself: if it is lost, the peer will probe. That keeps a call to two packets. It holds for only
  // one packet, since a second would repeat the acknowledgement and hide the loss of the first.
  const bool is_lone_reply = sent_.packets_since_ack_request() == 1 && received_.is_requested();
  received_.on_ack_sent();
  while (rarely(sent_.packets_since_ack_request() >= kPacketsPerAck)) {
    const std::uint32_t later = sent_.packets_since_ack_request() - kPacketsPerAck;
    request_ack(later == 0 ? last : head_of(context_.tx.before_newest(later)),
                sent_.next_number() - 1 - later);
  }
  if ((!is_lone_reply && !has_unsent()) ||
      rarely(sent_.bytes_since_ack_request() >= bytes_per_ack())) {
    request_ack(last);
  }
  return last;
}

std::byte* Link::send_buffered(Time now) {
  const std::span<std::byte> packet = buffer_.front();
  send_from_buffer(packet, now);
  return end_run(buffer_.empty() ? packet.data() : send_more_buffered(packet.data()));
}

// Returns the header of the run's last packet.
[[gnu::flatten, gnu::noinline]] std::byte* Link::send_more_buffered(std::byte* first) {
  const Time now = context_.clock.now();
  SendBuffer::Cursor cursor = buffer_.begin();
  const std::uint32_t count = extend_run(first, buffer_.size(), [&](TxPacket& entry) {
    const std::span<std::byte> packet = cursor.next();
    entry.head = packet;
    return SentPacket::of_buffered(packet, now);
  });
  buffer_.pop_until(cursor, count);
  return count != 0 ? head_of(context_.tx.before_newest(0)) : first;
}

// Lets the owner update a packet that was delayed or holds lost data, and then sends it. Returns
// null if the owner removed the whole payload.
[[gnu::flatten, gnu::noinline]] std::byte* Link::send_revised(Time now) {
  const std::span<std::byte> packet = buffer_.front();
  const std::size_t payload_bytes = owner_.revise(packet.subspan(kHeaderBytes));
  if (payload_bytes == 0) {
    buffer_.pop();
    // The previous packet expected a successor, and so may not have requested an acknowledgement.
    if (!has_unsent()) request_immediate_ack();
    return nullptr;
  }
  send_from_buffer(packet.first(kHeaderBytes + payload_bytes), now);
  return end_run(packet.data());
}

void Link::send_from_buffer(std::span<std::byte> packet, Time now) {
  buffer_.pop();
  prepare_packet(packet.data(), SentPacket::of_buffered(packet, now));
  context_.tx.add(route(), packet);
}

[[gnu::flatten, gnu::noinline]] std::byte* Link::send_chunks(Time now) {
  trim_at_ = now + kTrimDelay;
  TxQueue& tx = context_.tx;
  std::byte* const first = tx.scratch();
  const ChunkRun run = owner_.next_chunks(first + kHeaderBytes);
  const std::size_t head_bytes = kHeaderBytes + run.head_bytes;
  const auto size = static_cast<std::uint32_t>(head_bytes + run.body.size());
  RPC_ASSERT(run.head_bytes != 0 && run.head_bytes + run.body.size() <= max_payload_bytes());
  RPC_ASSERT(run.count == 1 || run.head_bytes == ChunkRun::kHeadBytes);
  const auto record_of = [&](std::uint32_t chunk) {
    return SentPacket{.sent_at = now,
                      .origin = run.tag + chunk,
                      .size = size,
                      .content = SentPacket::Content::kChunk};
  };
  prepare_packet(first, record_of(0));
  tx.add(route(), {first, head_bytes}, run.body, run.hold, run.zero_copy);

  std::byte* last = first;
  std::uint32_t sent = 1;
  if (run.count != 1 && buffer_.empty()) {
    const auto model = load<std::array<std::byte, ChunkRun::kHeadBytes>>(first + kHeaderBytes);
    const auto first_number = load<std::uint32_t>(&model[ChunkRun::kNumberOffset]);
    extend_run(first, run.count - 1, [&](TxPacket& entry) {
      const std::uint32_t chunk = sent++;
      last = tx.scratch(chunk - 1);
      store(last + kHeaderBytes, model);
      store(last + kHeaderBytes + ChunkRun::kNumberOffset, first_number + chunk);
      TxQueue::set_body(entry, run.body_of(chunk), run.hold, run.zero_copy);
      entry.head = {last, head_bytes};
      return record_of(chunk);
    });
  }
  owner_.on_chunks_sent(sent);
  return end_run(last);
}

// Numbers a data packet, starts to track it, and writes its header.
void Link::prepare_packet(std::byte* head, SentPacket packet) {
  const wire::PacketNumber number = sent_.next_number();
  packet.local_delay_ns = context_.tx.backlog_ns();
  packet.size += trailer_bytes_;
  sent_.add(packet);
  const bool has_gaps = received_.has_gaps();
  const wire::PacketNumber ack = received_.ack();
  const Time departure = packet.sent_at + Duration(packet.local_delay_ns);
  const std::uint32_t ack_delay_ns =
      rarely(has_gaps) ? wire::PacketHeader::kNoAckDelay : received_.ack_delay_ns(departure);
  wire::PacketHeader& header = *::new (head) wire::PacketHeader(make_header(wire::Kind::kData));
  header.flags = data_flags_;
  header.length = static_cast<std::uint16_t>(packet.size);
  header.number = number;
  header.ack = ack;
  header.ack_delay_ns = ack_delay_ns;
  header.oldest_bits = static_cast<std::uint16_t>(sent_.oldest());
  header.marks = received_.marks();
}

void Link::request_ack(std::byte* head, wire::PacketNumber number) {
  store(head + offsetof(wire::PacketHeader, flags),
        static_cast<std::uint8_t>(data_flags_ | wire::PacketHeader::kAckRequest));
  sent_.request_ack(number);
  wants_probe_ = false;
}

void Link::send_ack_or_probe() {
  if (!context_.tx.has_room()) return make_ready();
  // A probe carries an acknowledgement too, so it replaces the Ack if earlier probes are
  // unanswered: the peer is evidently back, and the link need not wait out the back-off.
  if (!wants_probe_ && !liveness_.has_probed() && !has_reply_without_ack_request())
    return send_ack();
  // Probes ignore the link's window, but their numbers must stay within reach of `oldest_bits`.
  if (sent_.span() > 3 * kMaxWindowPackets) return owner_.on_flooded();
  std::byte* const head = context_.tx.scratch();
  prepare_packet(head, {.sent_at = context_.clock.now(),
                        .size = kHeaderBytes,
                        .content = SentPacket::Content::kProbe});
  request_ack(head);
  received_.on_ack_sent();
  context_.tx.add(route(), {head, kHeaderBytes});
  wake_by(departure() + probe_timeout());
  trim_at_ = std::min(trim_at_, departure() + kTrimDelay);
}

[[gnu::noinline]] void Link::send_ack() {
  std::byte* const head = context_.tx.scratch();
  const std::size_t bytes = received_.list_ranges({head + kHeaderBytes, max_payload_bytes()});
  wire::PacketHeader header = make_header(wire::Kind::kAck);
  if (peer_->is_backlogged && !is_initiator_) header.flags = wire::PacketHeader::kDeclining;
  header.length = kHeaderBytes + bytes;
  header.number = next_control_number_++;
  header.ack = received_.ack();
  header.marks = received_.marks();
  // The ack delay refers to the largest packet number, so it is omitted if the ranges were
  // truncated.
  if (bytes == received_.range_count() * sizeof(wire::NumberRange)) {
    header.ack_delay_ns = received_.ack_delay_ns(departure());
  }
  store(head, header);
  context_.tx.add(route(), {head, header.length});
  received_.on_ack_sent();
  ++context_.counters.ack_packets_sent;
  if (header.length + trailer_bytes_ > wire::kMinDatagramBytes) send_truncated_ack(header);
}

// The loss of an Ack goes unseen, so it starts no search for the path's MTU. A large one is
// therefore followed by a copy that any path carries, with only the first ranges.
void Link::send_truncated_ack(wire::PacketHeader header) {
  std::array<std::byte, wire::kMinDatagramBytes> packet{};
  const std::size_t room = wire::max_payload_bytes(packet.size(), trailer_bytes_);
  header.length = kHeaderBytes + received_.list_ranges({&packet[kHeaderBytes], room});
  header.number = next_control_number_++;
  header.ack_delay_ns = wire::PacketHeader::kNoAckDelay;
  store(packet.data(), header);
  context_.tx.reply(route(), Bytes(packet).first(header.length), header.length);
}

[[gnu::noinline]] void Link::start_reading_marks() {
  context_.are_marks_wanted = true;
  context_.transport.set_marks_wanted(true);
}

[[gnu::noinline]] void Link::on_congestion_mark(wire::PacketNumber number) {
  ++context_.counters.marked_packets;
  if (!received_.record_mark(number)) return;
  received_.make_urgent();
  make_ready();
}

wire::Verdict Link::on_ack(const wire::PacketHeader& header, Bytes ranges, const Arrival& arrival) {
  if (state_ != State::kOpen && !open_on_packet()) return wire::Verdict::kAccepted;
  // A reordered Ack adds nothing to the later one that was already processed.
  if (wire::precedes(header.number, peer_control_end_)) return wire::Verdict::kDuplicate;
  if (ranges.size() % sizeof(wire::NumberRange) != 0 ||
      !process_ack_ranges(header, ranges, arrival)) {
    return wire::Verdict::kMalformed;
  }
  peer_control_end_ = header.number + 1;
  if ((header.flags & wire::PacketHeader::kDeclining) != 0) context_.stalls.end(id_);
  if (is_always_ready_) make_ready();
  return wire::Verdict::kAccepted;
}

// This and `process_ack_ranges` return false if the peer acknowledges a packet that was never sent.
bool Link::process_ack(const wire::PacketHeader& header, const Arrival& arrival) {
  const wire::PacketNumber end = header.ack;
  if (!sent_.is_in_order(end)) return process_ack_ranges(header, {}, arrival);
  const SentPackets::Acked acked = sent_.acknowledge_in_order(end);
  if (end == sent_.next_number() && buffer_.empty()) buffer_.rewind();
  on_acked(acked, header, arrival);
  return true;
}

[[gnu::noinline]] bool Link::process_ack_ranges(const wire::PacketHeader& header, Bytes ranges,
                                                const Arrival& arrival) {
  SentPackets::Acked acked;
  const bool is_well_formed = sent_.acknowledge(header.ack, ranges, acked);
  if (acked.packets == 0 && acked.spurious == 0) return is_well_formed;
  context_.counters.spurious_retransmissions += acked.spurious;
  peer_->mtu.on_acked(acked.longest_bytes);
  const bool had_probed = liveness_.has_probed();
  on_acked(acked, header, arrival);
  if (sent_.has_gaps()) detect_lost(arrival.noticed, had_probed);
  return is_well_formed;
}

void Link::on_acked(SentPackets::Acked acked, const wire::PacketHeader& header,
                    const Arrival& arrival) {
  const Time now = arrival.noticed;
  if (rarely(now >= measure_from_) || rarely(header.marks != marks_seen_))
    measure(acked, header, arrival);
  if (rarely(peer_->has_several_links())) share_ack(acked, now);
  // After a probe the timer is backed off, and has to be brought forward.
  const bool had_probed = liveness_.has_probed();
  liveness_.heard(now);
  if (rarely(had_probed)) {
    wake_by(now + probe_timeout());
    update_backlog();
  }
  if (rarely(control_.blocker() != Blocker::kNone) && has_unsent()) make_ready();
}

// Takes an RTT sample, and tells the congestion controller if `SendControl::wants_ack` says so.
[[gnu::noinline]] void Link::measure(SentPackets::Acked acked, const wire::PacketHeader& header,
                                     const Arrival& arrival) {
  const std::uint8_t marks = header.marks;
  if (acked.packets == 0 || (marks == marks_seen_ && is_sampled_by_peer(acked, arrival.noticed)))
    return;
  Duration sampled_rtt = Duration::max();
  const std::uint32_t ack_delay_ns = header.ack_delay_ns;
  if (acked.is_new_largest && ack_delay_ns != wire::PacketHeader::kNoAckDelay) {
    sampled_rtt = take_sample(sent_.largest_acked(), Duration(ack_delay_ns), arrival);
    peer_->sample_from = measure_from_ = arrival.noticed + kSampleInterval;
  }
  if (rarely(context_.stalls.contains(id_))) {
    const bool were_all_probes = acked.bytes == acked.packets * (kHeaderBytes + trailer_bytes_);
    // While only probes get through, their acknowledgements must not grow the window.
    if (were_all_probes) {
      measure_from_ = Time();
      return;
    }
    context_.stalls.end(id_);
  }
  const std::uint8_t new_marks = marks - std::exchange(marks_seen_, marks);
  if (!control_.wants_ack(rtt_.delay(), rtt_.min(), new_marks)) return;
  ++context_.counters.congestion_events;
  control_.on_ack({.now = context_.clock.now(),
                   .delay = rtt_.delay(),
                   .min_rtt = rtt_.min(),
                   .smoothed_rtt = rtt_.smoothed_delay(),
                   .acked_bytes = acked.bytes,
                   .acked_packets = acked.packets,
                   .marked_packets = std::min<std::uint32_t>(new_marks, acked.packets),
                   .bytes_in_flight = sent_.bytes_in_flight(),
                   .sent_at = sent_.largest_acked().sent_at,
                   .sampled_rtt = sampled_rtt});
  measure_from_ = Time();
}

// A link that had a single packet in flight, and whose controller is at rest, needs no sample if
// another link to its peer has just taken one. Otherwise every call on a rarely used link would.
bool Link::is_sampled_by_peer(SentPackets::Acked acked, Time now) const {
  return now < peer_->sample_from && measure_from_ != Time() && acked.packets == 1 &&
         sent_.packets_in_flight() == 0;
}

Duration Link::take_sample(const SentPacket& packet, Duration ack_delay, const Arrival& arrival) {
  Duration whole = arrival.noticed - packet.sent_at;
  // The thread may have been descheduled between reading the clock and receiving.
  if (whole < rtt_.min() - rtt_.min() / 8) whole = context_.clock.refresh() - packet.sent_at;
  // The two hosts' clocks may differ by 100 ppm, which over a long delay would look like a queue.
  const Duration in_peer = ack_delay + ack_delay / 10'000;
  const Duration network = arrival.earliest - departure_of(packet) - in_peer;
  rtt_.add_network_sample(network, whole);
  context_.rtt.record(network);
  const Duration counted = rtt_.add_sample(
      packet.requests_ack ? whole : std::max(whole, ack_delay) - ack_delay, context_.config);
  if (packet.requests_ack) peer_->window.add_rtt_sample(counted);
  return whole;
}

// Gives the payload of each lost packet back to the owner, which decides what to retransmit, and
// reports the loss to the congestion controller.
[[gnu::noinline]] void Link::detect_lost(Time now, bool after_timeout) {
  LossEvent loss{.now = now,
                 .sent_at = {},
                 .smoothed_rtt = rtt_.smoothed_delay(),
                 .after_timeout = after_timeout};
  sent_.detect_lost(now, rtt_.loss_detection_rtt(), [&](const SentPacket& packet) {
    if (packet.content == SentPacket::Content::kProbe) return;
    loss.sent_at = packet.sent_at;
    loss.lost_bytes += packet.size;
    ++retransmissions_;
    ++context_.counters.retransmissions;
    if (packet.content == SentPacket::Content::kChunk) return owner_.on_chunk_lost(packet.origin);
    owner_.on_lost(Bytes(packet.buffered(), packet.size - trailer_bytes_).subspan(kHeaderBytes));
  });
  wake_by(sent_.loss_time());
  if (loss.lost_bytes == 0) return;
  loss.bytes_in_flight = sent_.bytes_in_flight();
  ++context_.counters.congestion_events;
  control_.on_loss(loss);
  if (peer_->has_several_links()) peer_->window.on_loss(loss.sent_at, now);
  context_.stalls.on_loss(id_, loss.sent_at, now);
  detect_black_hole(now);
  if (context_.stalls.is_persistent(id_)) control_.collapse_window();
  measure_from_ = Time();
  make_ready();
}

// The latest time at which `packet` can have left this host.
Time Link::departure_of(const SentPacket& packet) const {
  return std::max(packet.sent_at + Duration(packet.local_delay_ns),
                  context_.tx.slow_sends().left_at(packet.sent_at));
}

Time Link::ack_due_at() const {
  if (!received_.has_pending_ack() || received_.is_urgent()) return kNever;
  return received_.largest_arrived_at() + context_.config.ack_delay;
}

// When the probe timeout expires, or with nothing in flight, when a keep-alive is due.
Time Link::probe_at(bool is_busy) const {
  const LinkConfig& config = context_.config;
  if (wants_probe_) return liveness_.unsent_probe_check_at(config);
  if (sent_.packets_in_flight() == 0) return liveness_.keepalive_at(is_busy, config);
  Duration timeout = probe_timeout();
  if (peer_->has_several_links()) timeout = std::max(timeout, peer_->window.probe_timeout());
  timeout = context_.stalls.back_off(id_, timeout, config.busy_probe_interval / 8);
  // The peer may delay an acknowledgement that was not requested.
  if (!sent_.awaits_ack() && !sent_.has_gaps()) timeout += 2 * kMaxAckDelay;
  // With gaps, every packet in flight may be older than the largest acknowledged.
  const SentPacket* const unanswered = sent_.oldest_unanswered();
  // An idle link that holds part of the shared window must be as prompt, since others may wait.
  return liveness_.probe_at(unanswered != nullptr ? departure_of(*unanswered) : Time(), timeout,
                            is_busy || window_cost_ != 0, config);
}

// A probe that has not left this host must not count toward the peer's timeout. If the probe waits
// for the shared window, acknowledgements on the peer's other links count instead. If the transport
// has long accepted nothing, the timeout does run, since nothing else would end the link.
void Link::discount_unsent_probe(Time now) {
  if (awaits_shared_window()) return liveness_.heard_since_probe(peer_->heard_at);
  if (context_.tx.refusing_since() > now - context_.config.busy_probe_interval) {
    liveness_.heard_since_probe(now);
  }
}

// The body of `on_timer` for an open link. One timer serves every timeout, so each is checked here.
void Link::run_open_timers(Time now) {
  const LinkConfig& config = context_.config;
  const bool is_busy = owner_.is_busy();
  if (!is_busy) liveness_.awaiting(now, false);
  if (wants_probe_) discount_unsent_probe(now);
  // An idle link's probes back off for so long that it must release its share of the window. The
  // share is also stale if the acknowledgements arrived while this was the peer's only link.
  if (window_cost_ != 0) set_window_cost(!is_busy && liveness_.has_probed() ? 0 : cost_in_flight());
  if (liveness_.dead_at(is_busy, config) <= now) return owner_.on_peer_silent();
  if (presence_ == Presence::kGone) check_peer_presence();
  if (presence_ == Presence::kGone) return owner_.on_peer_gone();
  if (context_.stalls.since(id_) <= now - config.stall_timeout()) return owner_.on_stalled();
  if (sent_.loss_time() <= now) detect_lost(now, liveness_.has_probed());
  if (ack_due_at() <= now) {
    received_.make_urgent();
    make_ready();
  }
  // Unlike in QUIC, a probe resends no data. Its acknowledgement shows `detect_lost` what to
  // resend.
  if (probe_at(is_busy) <= now) {
    if (sent_.packets_in_flight() != 0) ++context_.counters.probes_sent;
    // Old gaps may fill the peer's Acks and leave no room for the probes' range. Advancing `oldest`
    // lets the peer drop those gaps.
    if (liveness_.has_probed()) sent_.forget_lost();
    if (liveness_.has_probed()) check_peer_presence();
    if (is_initiator_ && liveness_.is_unresponsive() && !wants_probe_) {
      send_path_message(route(), {wire::PathMessage::Type::kRebindHint});
    }
    liveness_.awaiting(now, is_busy);
    liveness_.probed(now, static_cast<std::uint8_t>(context_.jitter()), is_busy, config);
    schedule_probe();
    update_backlog();
  }
  if (is_settled()) buffer_.trim_if_oversized(now);
  const bool may_trim = !is_busy && is_settled();
  if (may_trim && trim_at_ <= now) {
    trim_at_ = kNever;
    buffer_.trim();
    sent_.trim();
    received_.trim();
    owner_.on_idle();
  }
  // Answering a probe expands the keys again without allocating buffers, so the keys are trimmed
  // separately.
  if (may_trim && trim_at_ == kNever && keys_ != nullptr) keys_->protection.trim();
  // The last acknowledgement does not reschedule the timer, so the timer polls until it can trim.
  wake_by(std::min({may_trim ? trim_at_ : now + kTrimDelay, liveness_.dead_at(is_busy, config),
                    sent_.loss_time(), ack_due_at(), probe_at(is_busy)}));
}

}  // namespace rpc::detail
