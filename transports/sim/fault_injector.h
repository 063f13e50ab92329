// Drops, duplicates and reorders packets on purpose.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/functional/any_invocable.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "transports/sim/context.h"

namespace rpc::sim {

/// Stands between the NICs and their switches. It applies the filter, partitions and `Faults`.
class FaultInjector final : public PacketSink {
 public:
  explicit FaultInjector(Context& context);

  /// Connects the next host, in the order of `HostIndex`.
  void add_sender(PacketSink& uplink) { senders_.push_back({&uplink}); }

  void accept(Packet& packet) override;

  void partition(HostIndex from, HostIndex to) { partitions_.insert({from, to}); }
  void heal(HostIndex from, HostIndex to) { partitions_.erase({from, to}); }
  void set_filter(absl::AnyInvocable<bool(const Packet&)> filter) { filter_ = std::move(filter); }

 private:
  struct Sender {
    PacketSink* uplink;
    bool in_burst = false;
  };

  bool is_blocked(const Packet& packet);
  bool is_lost(Sender& sender);
  void delay(Packet& packet);

  Context& context_;
  std::vector<Sender> senders_;
  absl::flat_hash_set<std::pair<HostIndex, HostIndex>> partitions_;
  absl::AnyInvocable<bool(const Packet&)> filter_;
  DelayQueue<Packet*> delayed_;
};

}  // namespace rpc::sim
