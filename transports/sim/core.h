// What one endpoint of a host runs on.
#pragma once

#include <absl/functional/any_invocable.h>

#include "transports/sim/context.h"
#include "transports/sim/nic.h"
#include "transports/sim/processor.h"

namespace rpc::sim {

class SimTransport;

/// A processor, and the queues of the NIC for one port. It lasts as long as the network.
struct Core {
  Core(Context& context, Address own, const HostOptions& options, PacketSink& wire)
      : address(own),
        processor(context, [this] { return pass ? pass() : Duration::max(); }),
        nic(context, own, options, wire, [this] { processor.request_poll(); }) {}

  const Address address;
  Processor processor;
  Nic nic;
  /// Polls this core's endpoint, and returns how long it may then sleep. Null if there is none.
  absl::AnyInvocable<Duration()> pass;
  /// The transport that is open on this core, which sets and clears the pointer itself.
  SimTransport* transport = nullptr;
};

}  // namespace rpc::sim
