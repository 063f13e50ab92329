// Queries the machine's RDMA ports.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "librpc/diagnostics.h"
#include "transports/verbs/address.h"
#include "transports/verbs/handles.h"

namespace rpc::verbs {

/// The roce and infiniband transports differ only in the link layer of the ports that they use.
enum class LinkLayer : std::uint8_t { kEthernet, kInfiniband };

inline const char* transport_name(LinkLayer layer) {
  return layer == LinkLayer::kEthernet ? "roce" : "infiniband";
}

struct GidEntry {
  std::uint32_t index = 0;
  Gid gid{};
  Network network = Network::kInfiniband;
  /// The kernel interface that has this address, on RoCE.
  std::string interface;
};

/// A snapshot of one port.
struct Port {
  std::string device;
  std::uint8_t number = 0;
  ibv_device_attr device_attributes{};
  ibv_port_attr attributes{};
  /// The entries that are in use.
  std::vector<GidEntry> gids;
  /// By index, in host order. Unused entries have partition 0.
  std::vector<std::uint16_t> pkeys;
  /// The kernel's name for the port, if it has one.
  std::string interface;
  std::string driver;
  std::int64_t numa_node = -1;

  /// What the `device` setting takes: the device's name, with ":port" if it has several.
  std::string name() const;
  LinkLayer link_layer() const;
  bool is_active() const { return attributes.state == IBV_PORT_ACTIVE; }
  std::string state() const;
  bool is_soft_roce() const;
  /// Zero for a device made of software, whatever it claims.
  double speed_gbps() const;
  std::uint32_t active_mtu() const { return 128U << attributes.active_mtu; }
  std::uint32_t max_mtu() const { return 128U << attributes.max_mtu; }
};

absl::StatusOr<Port> query_port(ibv_context* context, std::uint8_t number);

struct PortList {
  std::vector<Port> ports;
  /// Why some devices are missing from `ports`.
  std::vector<std::string> problems;
};

/// Every port that has unreliable datagrams, ordered by name.
PortList list_ports();

absl::StatusOr<Owned<ibv_context>> open_context(const std::string& device);

DeviceSurvey survey(const Port& port);

}  // namespace rpc::verbs
