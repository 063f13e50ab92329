// What all the parts of one network share.
#pragma once

#include <cstdint>

#include "librpc/sim.h"
#include "librpc/status.h"
#include "transports/sim/event_queue.h"
#include "transports/sim/packet.h"
#include "transports/sim/random.h"

namespace rpc::sim {

class Worker;

struct Context {
  explicit Context(const NetworkOptions& network_options)
      : options(network_options), packets(options.mtu - kHeaderBytes), random(options.seed) {}

  /// Frees the packet, and increments the counter `reason`.
  void drop(Packet& packet, std::uint64_t NetworkStats::* reason) {
    ++(stats.*reason);
    packets.release(packet);
  }

  void check_network_thread() const {
    if (worker == nullptr) return;
    throw UsageError(
        "a worker handler cannot run the network, or start or stop a host: use Network::schedule");
  }

  NetworkOptions options;
  EventQueue events;
  PacketPool packets;
  Random random;
  NetworkStats stats;
  /// The worker that is running, or null while the network's own thread is.
  Worker* worker = nullptr;
};

}  // namespace rpc::sim
