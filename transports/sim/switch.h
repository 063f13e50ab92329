// An output-queued switch.
#pragma once

#include <cstddef>
#include <deque>
#include <vector>

#include "librpc/sim.h"
#include "transports/sim/context.h"
#include "transports/sim/link.h"

namespace rpc::sim {

/// One output queue and its link. It drops what the shared buffer cannot hold, and marks by `ecn`.
class Port final : public PacketSink {
 public:
  Port(Context& context, std::size_t& free_buffer_bytes, double gbps, PacketSink& next);

  void accept(Packet& packet) override;

  PortStats stats() const;
  void reset_stats();

 private:
  void on_sent(Packet& packet);
  bool should_mark();

  Context& context_;
  std::size_t& free_buffer_bytes_;
  PacketSink& next_;
  Link link_;
  /// Excludes the packet being sent, which has left the buffer, so an idle port never drops.
  std::size_t queued_bytes_ = 0;

  PortStats stats_;
  Time stats_since_;
  Duration busy_time_{};
};

class Switch final : public PacketSink {
 public:
  explicit Switch(Context& context)
      : context_(context), free_buffer_bytes_(context.options.switch_buffer_bytes) {}

  Port& add_port(double gbps, PacketSink& next) {
    return ports_.emplace_back(context_, free_buffer_bytes_, gbps, next);
  }

  /// Routes the next host's packets out of `port`. Hosts are added in the order of `HostIndex`.
  void add_route(Port& port) { routes_.push_back(&port); }

  void accept(Packet& packet) override { routes_[packet.to.host]->accept(packet); }

  void reset_stats();

 private:
  Context& context_;
  std::size_t free_buffer_bytes_;
  std::deque<Port> ports_;
  std::vector<Port*> routes_;
};

}  // namespace rpc::sim
