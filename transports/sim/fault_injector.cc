#include "transports/sim/fault_injector.h"

namespace rpc::sim {

FaultInjector::FaultInjector(Context& context)
    : context_(context), delayed_(context.events, [this](Packet* packet) {
        senders_[packet->from.host].uplink->accept(*packet);
      }) {}

void FaultInjector::accept(Packet& packet) {
  ++context_.stats.sent_packets;
  if (is_blocked(packet)) return context_.drop(packet, &NetworkStats::blocked_packets);
  Sender& sender = senders_[packet.from.host];
  if (is_lost(sender)) return context_.drop(packet, &NetworkStats::lost_packets);

  const Faults& faults = context_.options.faults;
  if (context_.random.chance(faults.duplication)) {
    ++context_.stats.duplicated_packets;
    Packet& copy = context_.packets.acquire(packet.from, packet.to, packet.data());
    copy.ecn_capable = packet.ecn_capable;
    delay(copy);
  }
  if (context_.random.chance(faults.reordering)) {
    ++context_.stats.reordered_packets;
    return delay(packet);
  }
  sender.uplink->accept(packet);
}

bool FaultInjector::is_blocked(const Packet& packet) {
  if (filter_ && !filter_(packet)) return true;
  return !partitions_.empty() && partitions_.contains({packet.from.host, packet.to.host});
}

bool FaultInjector::is_lost(Sender& sender) {
  const Faults& faults = context_.options.faults;
  // A burst in progress ends as soon as `burst_loss` is turned off.
  if (faults.burst_loss > 0 && (sender.in_burst || context_.random.chance(faults.burst_loss))) {
    sender.in_burst = !context_.random.chance(1.0 / faults.burst_packets);
    return true;
  }
  sender.in_burst = false;
  return context_.random.chance(faults.loss);
}

void FaultInjector::delay(Packet& packet) {
  const Duration extra = context_.random.up_to(context_.options.faults.max_delay);
  delayed_.add(after(context_.events.now(), extra), &packet);
}

}  // namespace rpc::sim
