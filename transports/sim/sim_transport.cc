#include "transports/sim/sim_transport.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "lib/base/text.h"

namespace rpc::sim {
namespace {

/// The low half is the host's index plus one, so that a route of zeros is invalid. The high half is
/// the port XOR `kFirstPort`.
std::uint64_t encode(Address address) {
  return (address.host + 1) | static_cast<std::uint64_t>(address.port ^ kFirstPort) << 32;
}

}  // namespace

SimTransport::SimTransport(SimHost& host, Core& core)
    : host_(host),
      core_(core),
      info_{.name = "sim",
            .address = name_of(core.address),
            .max_datagram_bytes = *host.options_.mtu - kHeaderBytes,
            .wire_overhead_bytes = kWireOverheadBytes,
            .rx_capacity_packets = host.options_.rx_ring_packets,
            .link_gbps = *host.options_.link_gbps,
            .has_ecn = host.options_.has_ecn,
            .has_rx_timestamps = host.options_.has_rx_timestamps,
            .datagram_offset = kEthernetHeaderBytes + kHeaderBytes} {
  core_.transport = this;
  core_.nic.bring_up();
}

SimTransport::~SimTransport() {
  release_burst();
  core_.nic.bring_down();
  core_.transport = nullptr;
}

std::size_t SimTransport::send(std::span<const TxPacket> packets, Time /*now*/) {
  const std::size_t taken = core_.nic.room_for(packets.size());
  for (const TxPacket& packet : packets.first(taken)) {
    core_.processor.spend(host_.options_.packet_cost);
    const std::optional<Address> to = address_of(packet.route);
    if (to && packet.size() <= info_.max_datagram_bytes) {
      core_.nic.transmit(*to, packet, core_.processor.now());
    } else {
      ++core_.nic.counters().send_drops;
    }
  }
  return taken;
}

Transport::Burst SimTransport::receive(Time now) {
  release_burst();
  PacketQueue& ring = core_.nic.rx_ring();
  const std::size_t count = std::min(ring.size(), kBurstPackets);
  for (RxPacket& received : std::span(burst_).first(count)) {
    Packet& packet = ring.pop();
    const std::int64_t waited_ns = std::clamp<std::int64_t>(
        (now - packet.time).count(), 0, std::numeric_limits<std::uint32_t>::max());
    received = {.data = packet.data(),
                .handle = encode(packet.from),
                .waited_ns = info_.has_rx_timestamps ? static_cast<std::uint32_t>(waited_ns) : 0,
                .congestion_marked = info_.has_ecn && packet.marked};
    burst_packets_.push(packet);
  }
  core_.processor.spend(host_.options_.poll_cost +
                        host_.options_.packet_cost * static_cast<std::int64_t>(count));
  core_.processor.note_pass();
  if (!ring.empty()) core_.processor.request_poll();
  return {.packets = std::span(burst_).first(count), .drained = ring.empty()};
}

Route SimTransport::route_of(const RxPacket& packet) {
  return Route::from(std::uint64_t{packet.handle});
}

absl::StatusOr<std::optional<Route>> SimTransport::resolve(std::string_view address, Time /*now*/) {
  if (const auto found = host_.addresses_.find(address)) return Route::from(encode(*found));
  return absl::NotFoundError(
      detail::concat("no simulated host has the address '", address, "': use Host::address()"));
}

std::string SimTransport::describe(const Route& route) const {
  const std::optional<Address> address = address_of(route);
  return address ? name_of(*address) : "no host";
}

Duration SimTransport::prepare_to_wait(Time /*now*/) {
  release_burst();
  return core_.nic.rx_ring().empty() ? Duration::max() : Duration::zero();
}

std::optional<MemoryKey> SimTransport::register_memory(std::span<std::byte> region) {
  return reinterpret_cast<MemoryKey>(region.data());
}

std::vector<Fact> SimTransport::facts() const {
  const NetworkOptions& network = host_.context_.options;
  const HostOptions& host = host_.options_;
  return {
      {"sim_topology", network.topology == Topology::kStar ? "star" : "dumbbell"},
      {"sim_base_rtt_ns", network.base_rtt.count()},
      {"sim_switch_buffer_bytes", static_cast<std::int64_t>(network.switch_buffer_bytes)},
      {"sim_ecn_min_bytes", static_cast<std::int64_t>(network.ecn.min_bytes)},
      {"sim_ecn_max_bytes", static_cast<std::int64_t>(network.ecn.max_bytes)},
      {"sim_ecn_max_probability", network.ecn.max_probability},
      {"sim_rx_ring_packets", host.rx_ring_packets},
      {"sim_tx_queue_packets", host.tx_queue_packets},
      {"sim_poll_cost_ns", host.poll_cost.count()},
      {"sim_packet_cost_ns", host.packet_cost.count()},
  };
}

std::optional<Address> SimTransport::address_of(const Route& route) const {
  const auto bits = route.as<std::uint64_t>();
  const Address address{static_cast<HostIndex>(bits) - 1,
                        static_cast<std::uint16_t>((bits >> 32) ^ kFirstPort)};
  return address.host < host_.addresses_.host_count() ? std::optional(address) : std::nullopt;
}

void SimTransport::release_burst() {
  while (!burst_packets_.empty()) host_.context_.packets.release(burst_packets_.pop());
}

}  // namespace rpc::sim
