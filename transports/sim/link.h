// Serialization delay and propagation delay.
#pragma once

#include "transports/sim/event_queue.h"
#include "transports/sim/packet.h"

namespace rpc::sim {

/// Sends its queue one packet at a time, at a fixed rate. A packet starts no earlier than its
/// `time`, and is passed to `next` once its last bit has gone.
class Link {
 public:
  Link(EventQueue& events, double gbps, absl::AnyInvocable<void(Packet&)> next);

  void push(Packet& packet);

  /// The packet being sent, then those that wait.
  const PacketQueue& queue() const { return queue_; }

  /// Removes and returns every queued packet.
  PacketQueue take_queue();

 private:
  void finish_first();

  EventQueue& events_;
  double ns_per_byte_;
  absl::AnyInvocable<void(Packet&)> next_;
  PacketQueue queue_;
  Time free_at_{};
  /// The remainder from rounding to nanoseconds. Without it small packets would exceed the rate.
  double remainder_ns_ = 0;
  Timer timer_;
};

/// Delays every packet by the same time, however many there are.
class DelayLine final : public PacketSink {
 public:
  DelayLine(EventQueue& events, Duration delay, PacketSink& next);

  void accept(Packet& packet) override;

 private:
  void deliver_first();

  EventQueue& events_;
  Duration delay_;
  PacketSink& next_;
  PacketQueue queue_;
  Timer timer_;
};

}  // namespace rpc::sim
