#include "transports/sim/nic.h"

#include <algorithm>
#include <utility>

#include "lib/base/bytes.h"

namespace rpc::sim {
namespace {

void read_body(Packet& packet) {
  detail::copy_bytes(packet.unread_body,
                     packet.storage.get() + packet.size - packet.unread_body.size());
  packet.unread_body = {};
  packet.hold = {};
}

}  // namespace

Nic::Nic(Context& context, Address address, const HostOptions& options, PacketSink& wire,
         absl::AnyInvocable<void()> interrupt)
    : context_(context),
      address_(address),
      options_(options),
      wire_(wire),
      interrupt_(std::move(interrupt)),
      link_(context.events, *options.link_gbps, [this](Packet& packet) { on_sent(packet); }),
      late_reads_(context.events, [this](Packet* packet) { send_to_wire(*packet); }) {}

void Nic::bring_up() {
  is_up_ = true;
  counters_ = {};
}

void Nic::bring_down() {
  is_up_ = false;
  read_bodies();
  while (!rx_ring_.empty()) context_.packets.release(rx_ring_.pop());
}

std::size_t Nic::room_for(std::size_t wanted) {
  if (refuses_sends_) return 0;
  std::size_t room = std::min(wanted, options_.tx_queue_packets - link_.queue().size());
  if (room < wanted) needs_tx_interrupt_ = true;
  if (room > 0 && context_.random.chance(context_.options.faults.partial_send)) {
    room = context_.random.below(room);
    interrupt_();
  }
  return room;
}

void Nic::transmit(Address to, const TxPacket& source, Time ready) {
  Packet& packet = context_.packets.acquire(address_, to, source.head);
  packet.size = static_cast<std::uint32_t>(source.size());
  packet.ecn_capable = options_.has_ecn;
  packet.time = ready;
  packet.unread_body = source.body;
  if (source.zero_copy && source.hold) {
    packet.hold = source.hold;
    ++counters_.zero_copy_sends;
  } else {
    read_body(packet);
  }
  link_.push(packet);
}

void Nic::refuse_sends(bool refuse) {
  if (std::exchange(refuses_sends_, refuse) && !refuse) interrupt_();
}

void Nic::read_bodies() {
  for (Packet* packet = link_.queue().first(); packet != nullptr; packet = packet->next) {
    read_body(*packet);
  }
  late_reads_.for_each([](Packet* packet) { read_body(*packet); });
}

void Nic::discard_sends() {
  read_bodies();
  for (PacketQueue queue = link_.take_queue(); !queue.empty();) {
    context_.packets.release(queue.pop());
  }
  late_reads_.for_each([this](Packet* packet) { context_.packets.release(*packet); });
  late_reads_.clear();
}

void Nic::on_sent(Packet& packet) {
  // Waiting for half the queue lets the host refill it in batches.
  if (needs_tx_interrupt_ && link_.queue().size() <= options_.tx_queue_packets / 2) {
    needs_tx_interrupt_ = false;
    interrupt_();
  }
  const Faults& faults = context_.options.faults;
  if (packet.hold && context_.random.chance(faults.late_read)) {
    late_reads_.add(after(context_.events.now(), context_.random.up_to(faults.max_delay)), &packet);
  } else {
    send_to_wire(packet);
  }
}

void Nic::send_to_wire(Packet& packet) {
  read_body(packet);
  wire_.accept(packet);
}

void Nic::accept(Packet& packet) {
  if (!is_up_) return context_.drop(packet, &NetworkStats::blocked_packets);
  if (packet.size + kHeaderBytes > *options_.mtu) {
    ++counters_.receive_errors;
    return context_.drop(packet, &NetworkStats::blocked_packets);
  }
  if (rx_ring_.size() == options_.rx_ring_packets) {
    ++counters_.receive_overruns;
    return context_.drop(packet, &NetworkStats::rx_ring_drops);
  }
  ++context_.stats.delivered_packets;
  packet.time = context_.events.now();
  rx_ring_.push(packet);
  interrupt_();
}

}  // namespace rpc::sim
