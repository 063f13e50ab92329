// A host's outgoing link.
#pragma once

#include "transports/sim/context.h"
#include "transports/sim/link.h"

namespace rpc::sim {

/// Each thread's queue sends at the full link rate, by its own thread's clock. On a host with
/// several threads, this limits their total to that rate.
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

  /// Drops the packets that have not been sent.
  void discard() {
    for (PacketQueue queue = link_.take_queue(); !queue.empty();) {
      context_.packets.release(queue.pop());
    }
  }

 private:
  Context& context_;
  PacketSink& wire_;
  Link link_;
  bool is_shared_ = false;
};

}  // namespace rpc::sim
