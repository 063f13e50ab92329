// Shares one transport among an endpoint's links.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/base/log.h"
#include "lib/packet/acceptor.h"
#include "lib/packet/link.h"
#include "lib/packet/link_context.h"
#include "lib/packet/secrets.h"

namespace rpc::detail {

/// Routes each datagram to its link, schedules the links that are ready to send, and runs their
/// timers. The links must be destroyed before the multiplexer.
class Multiplexer {
 public:
  /// `new_link` makes a link, and its owner, for a peer that has been accepted.
  Multiplexer(const LinkConfig& config, Transport& transport, LoopClock& clock, Alarm& alarm,
              Counters& counters, const Secrets::Key& key, Acceptor::NewLink new_link)
      : context_(config, transport, clock, alarm, counters),
        secrets_(key),
        acceptor_(context_, secrets_, std::move(new_link)),
        seals_(config.security.seals()),
        plaintext_(seals_ ? sizeof(wire::PacketHeader) + config.limits.max_datagram_bytes : 0) {}

  LinkContext& context() { return context_; }
  const LinkContext& context() const { return context_; }
  Acceptor& acceptor() { return acceptor_; }

  void dial(Link& link, std::string_view address, std::string server_name) {
    link.dial(destinations_, address, std::move(server_name), secrets_.draw());
  }

  /// `deliver(Link&, Bytes)` takes a new payload, and returns whether it was well formed. Returns
  /// the link, if it accepted the packet as data.
  template <typename Deliver>
  Link* receive(const RxPacket& packet, const Arrival& arrival, Deliver deliver);

  /// Whether to try `receive_predicted`, if `next` follows a packet that `link` accepted.
  bool may_predict(const Link& link, const RxPacket& next) const {
    return !seals_ && link.matches(next.data);
  }

  /// Follows a `receive` of the first of `packets` that returned `link`, if `may_predict`. Those
  /// that the link predicts take less work: `deliver_run(link, packets)` is offered them together,
  /// and returns a DeliveredRun. It must not flush or close the link. Returns the first packet that
  /// is left.
  template <typename DeliverRun>
  const RxPacket* receive_predicted(Link& link, std::span<const RxPacket> packets,
                                    const Arrival& arrival, DeliverRun deliver_run);

  bool has_output() const { return !context_.ready.empty() || !context_.tx.empty(); }

  /// Lets the ready links fill the TxQueue, and hands that batch to the transport, a few times
  /// over. Returns whether the transport accepted anything. `transmit(Link&)` must call
  /// `Link::transmit`.
  template <typename Transmit>
  bool flush(Transmit transmit);

  /// Wakes the paced links whose next packet is due.
  void run_pacing(Time now) {
    context_.pacing.expire(now, [](Link& link) { link.make_ready(); });
  }
  Time next_pacing() const { return context_.pacing.next_check(); }

  /// Starts a sweep in which every link checks whether its peer still exists, a few links in each
  /// pass.
  void check_presence_of_peers() { links_to_sweep_ = sweep_limit_ = context_.links.id_limit(); }

  void run_timers(Time received_at) {
    if (links_to_sweep_ != 0) sweep();
    context_.timers.expire(received_at, [received_at](Link& link) { link.on_timer(received_at); });
    context_.exchanges.run_one(context_.clock, [this](KeyExchange& exchange) {
      exchange.link().run_key_exchange(acceptor_);
    });
  }
  Time next_timer() const {
    if (links_to_sweep_ != 0) return Time();
    return std::min(context_.exchanges.next_run(), context_.timers.next_check());
  }

 private:
  void sweep();
  /// Returns null unless `data` is a kData packet of a known link.
  Link* link_of_data_packet(Bytes data) const {
    if (rarely(!wire::is_data_packet(data))) return nullptr;
    const wire::PacketHeader& header = wire::header_at(data.data());
    Link* const link = context_.links.find(header.link);
    return usually(link != nullptr) && usually(link->matches(header)) ? link : nullptr;
  }

  /// `data` is either `packet.data`, or the reassembled datagram that `packet` completed.
  Bytes on_other_packet(Bytes data, const RxPacket& packet, const Arrival& arrival);
  Bytes on_piece(const RxPacket& packet);
  wire::Verdict dispatch_other(Bytes data, const RxPacket& packet, const Arrival& arrival);
  wire::Verdict on_handshake(const RxPacket& packet);
  wire::Verdict on_control(Link& link, const wire::PacketHeader& header, Bytes payload,
                           const RxPacket& packet, const Arrival& arrival);
  void send_reset(const wire::PacketHeader& header, const RxPacket& packet);
  /// Returns the decrypted payload, valid until the next call. Its `data()` is null if
  /// authentication failed.
  Bytes unseal(const Link& link, const wire::PacketHeader& header, Bytes sealed);
  /// Returns the authenticated header followed by the payload, or nothing. It is valid until the
  /// next call.
  Bytes unseal_data_packet(const Link& link, Bytes sealed);
  void count_dropped(const RxPacket& packet, wire::Verdict verdict);

  LinkContext context_;
  Secrets secrets_;
  DialQueues destinations_;
  Acceptor acceptor_;
  const bool seals_;
  std::vector<std::byte> plaintext_;
  std::vector<std::byte> reassembled_;
  std::uint32_t links_to_sweep_ = 0;
  std::uint32_t sweep_limit_ = 0;
  std::uint32_t sweep_position_ = 0;
  LogLimiter forged_log_;
  LogLimiter malformed_log_;
  LogLimiter stray_log_;
};

template <typename Deliver>
Link* Multiplexer::receive(const RxPacket& packet, const Arrival& arrival, Deliver deliver) {
  Bytes data = packet.data;
  context_.counters.bytes_received += data.size();
  Link* link = link_of_data_packet(data);
  // Acks and the other kinds of packet end in `on_other_packet`. It returns a datagram only if it
  // has reassembled one from pieces.
  while (rarely(link == nullptr)) {
    data = on_other_packet(data, packet, arrival);
    if (data.empty()) return nullptr;
    link = link_of_data_packet(data);
  }
  if (seals_) {
    data = unseal_data_packet(*link, data);
    if (rarely(data.empty())) {
      count_dropped(packet, wire::Verdict::kForged);
      return nullptr;
    }
  }
  const wire::PacketHeader& header = wire::header_at(data.data());
  const wire::Verdict verdict =
      link->on_data(header, data.subspan(sizeof(header)), arrival,
                    [&](Bytes payload) { return deliver(*link, payload); });
  if (rarely(verdict != wire::Verdict::kAccepted)) {
    count_dropped(packet, verdict);
    return nullptr;
  }
  if (rarely(packet.congestion_marked)) link->on_congestion_mark(header.number);
  return link;
}

template <typename DeliverRun>
const RxPacket* Multiplexer::receive_predicted(Link& link, std::span<const RxPacket> packets,
                                               const Arrival& arrival, DeliverRun deliver_run) {
  const RxPacket* next = packets.data() + 1;
  const std::span predicted(next, link.end_of_predicted(packets, arrival));
  if (predicted.empty()) return next;
  const DeliveredRun run = deliver_run(link, predicted);
  context_.counters.bytes_received += link.on_predicted(predicted.first(run.packets), arrival);
  next += run.packets;
  if (usually(!run.is_next_malformed)) return next;
  link.on_malformed();
  context_.counters.bytes_received += next->data.size();
  count_dropped(*next, wire::Verdict::kMalformed);
  return next + 1;
}

template <typename Transmit>
bool Multiplexer::flush(Transmit transmit) {
  // With more batches, a large window would starve the receive path.
  constexpr int kMaxBatches = 4;
  TxQueue& tx = context_.tx;
  int batches = 0;
  do {
    tx.start_batch();
    while (!context_.ready.empty() && tx.has_room()) {
      Link& link = context_.ready.front();
      link.dequeue_ready();
      const std::size_t first = tx.size();
      transmit(link);
      // Sealing comes last, since a link may set a flag in its last header at the end of its turn.
      if (link.keys() != nullptr) tx.seal_from(first, link.keys()->protection);
      if (rarely(link.exceeds_path_mtu())) link.fit_to_path(first);
    }
    if (rarely(tx.empty())) break;
    const TxQueue::Taken taken = tx.send();
    if (rarely(taken != TxQueue::Taken::kAll))
      return batches != 0 || taken == TxQueue::Taken::kSome;
  } while (++batches < kMaxBatches && rarely(!context_.ready.empty()));
  return batches != 0;
}

}  // namespace rpc::detail
