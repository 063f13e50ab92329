// One thread's part of a host's network card.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstddef>

#include "librpc/sim.h"
#include "librpc/transport.h"
#include "transports/sim/context.h"
#include "transports/sim/link.h"

namespace rpc::sim {

/// A bounded send queue in front of a link, and a bounded receive ring. Like a real NIC, it reads a
/// zero-copy body only when the packet is transmitted.
class Nic final : public PacketSink {
 public:
  /// `interrupt` is called when a packet arrives, and when a send that was refused may succeed.
  Nic(Context& context, Address address, const HostOptions& options, PacketSink& wire,
      absl::AnyInvocable<void()> interrupt);

  /// A card that is down receives nothing, but finishes sending.
  void bring_up();
  void bring_down();
  bool is_up() const { return is_up_; }

  /// Returns how many of `wanted` packets the send queue will accept now.
  std::size_t room_for(std::size_t wanted);
  /// Queues a packet, to leave no earlier than `ready`.
  void transmit(Address to, const TxPacket& source, Time ready);
  void refuse_sends(bool refuse);
  /// Copies every zero-copy body that is still queued, and releases its hold.
  void read_bodies();
  /// Drops the packets that have not been sent.
  void discard_sends();

  /// Takes a packet from the wire.
  void accept(Packet& packet) override;
  /// Each packet's `time` is that of its arrival.
  PacketQueue& rx_ring() { return rx_ring_; }

  TransportCounters& counters() { return counters_; }

 private:
  void on_sent(Packet& packet);
  void send_to_wire(Packet& packet);

  Context& context_;
  Address address_;
  const HostOptions& options_;
  PacketSink& wire_;
  absl::AnyInvocable<void()> interrupt_;

  Link link_;
  DelayQueue<Packet*> late_reads_;
  PacketQueue rx_ring_;
  TransportCounters counters_;
  bool is_up_ = false;
  bool refuses_sends_ = false;
  bool needs_tx_interrupt_ = false;
};

}  // namespace rpc::sim
