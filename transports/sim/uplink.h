// The way out of a host.
#pragma once

#include "transports/sim/context.h"
#include "transports/sim/link.h"

namespace rpc::sim {

/// Each thread's queue sends at the speed of the link, and in the time of its own thread. Where a
/// host has several, this holds all of them together to that speed.
class Uplink final : public PacketSink {
 public:
  Uplink(Context& context, double gbps, PacketSink& wire)
      : context_(context),
        wire_(wire),
        link_(context.events, gbps, [&wire](Packet& packet) { wire.accept(packet); }) {}

  void set_shared(bool is_shared) { is_shared_ = is_shared; }

  void accept(Packet& packet) override {
    if (!is_shared_) return wire_.accept(packet);
    packet.time = context_.events.now();
    link_.push(packet);
  }

  /// Forgets what it has not sent.
  void discard() {
    for (PacketQueue queue = link_.take_queue(); !queue.empty();) {
      context_.packets.give_back(queue.pop());
    }
  }

 private:
  Context& context_;
  PacketSink& wire_;
  Link link_;
  bool is_shared_ = false;
};

}  // namespace rpc::sim
