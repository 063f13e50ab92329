#include "transports/sim/link.h"

#include <cstdint>
#include <utility>

namespace rpc::sim {

Link::Link(EventQueue& events, double gbps, absl::AnyInvocable<void(Packet&)> next)
    : events_(events),
      ns_per_byte_(8 / gbps),
      next_(std::move(next)),
      timer_(events, [this] { finish_first(); }) {}

void Link::push(Packet& packet) {
  remainder_ns_ += packet.wire_bytes() * ns_per_byte_;
  packet.sending_time = Duration(static_cast<std::int64_t>(remainder_ns_));
  remainder_ns_ -= static_cast<double>(packet.sending_time.count());
  packet.waiting_time = std::max(free_at_ - packet.time, Duration::zero());
  free_at_ = packet.time + packet.waiting_time + packet.sending_time;
  packet.time = free_at_;
  if (queue_.empty()) timer_.arm(packet.time);
  queue_.push(packet);
}

PacketQueue Link::take_queue() {
  timer_.disarm();
  free_at_ = events_.now();
  return std::exchange(queue_, {});
}

void Link::finish_first() {
  Packet& packet = queue_.pop();
  if (!queue_.empty()) timer_.arm(queue_.first()->time);
  next_(packet);
}

DelayLine::DelayLine(EventQueue& events, Duration delay, PacketSink& next)
    : events_(events), delay_(delay), next_(next), timer_(events, [this] { deliver_first(); }) {}

void DelayLine::accept(Packet& packet) {
  packet.time = events_.now() + delay_;
  if (queue_.empty()) timer_.arm(packet.time);
  queue_.push(packet);
}

void DelayLine::deliver_first() {
  Packet& packet = queue_.pop();
  if (!queue_.empty()) timer_.arm(queue_.first()->time);
  next_.accept(packet);
}

}  // namespace rpc::sim
