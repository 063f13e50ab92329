// The transport of a simulated host.
#pragma once

#include <array>
#include <cstddef>

#include "librpc/transport.h"
#include "transports/sim/host.h"

namespace rpc::sim {

/// Moves packets between an endpoint and its host's NIC, and charges the processor for it.
class SimTransport final : public Transport {
 public:
  SimTransport(SimHost& host, Core& core);
  SimTransport(const SimTransport&) = delete;
  SimTransport& operator=(const SimTransport&) = delete;
  ~SimTransport() override;

  const TransportInfo& info() const override { return info_; }
  std::size_t send(std::span<const TxPacket> packets, Time now) override;
  Burst receive(Time now) override;
  Route route_of(const RxPacket& packet) override;
  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override;
  std::string describe(const Route& route) const override;
  bool is_on_this_host(const Route& /*route*/, Time /*now*/) override { return true; }
  Duration prepare_to_wait(Time now) override;
  std::optional<MemoryKey> register_memory(std::span<std::byte> region) override;
  void quiesce() override { core_.nic.read_bodies(); }
  std::vector<Fact> facts() const override;
  TransportCounters counters() const override { return core_.nic.counters(); }
  VirtualClock* virtual_clock() override { return &core_.processor; }

  void fail(const absl::Status& fault) { report_fault(fault); }

 private:
  static constexpr std::size_t kBurstPackets = 32;

  std::optional<Address> address_of(const Route& route) const;
  void release_burst();

  SimHost& host_;
  Core& core_;
  TransportInfo info_;
  std::array<RxPacket, kBurstPackets> burst_;
  /// The packets that `burst_` points into.
  PacketQueue burst_packets_;
};

}  // namespace rpc::sim
