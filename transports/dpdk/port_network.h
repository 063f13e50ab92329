// A network on one port of any driver: a NIC or a virtual device.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "transports/dpdk/arp_network.h"
#include "transports/dpdk/flow_rule.h"
#include "transports/dpdk/kernel_interface.h"
#include "transports/dpdk/port.h"

namespace rpc::dpdk {

class PortNetwork final : public ArpNetwork {
 public:
  static absl::StatusOr<std::shared_ptr<Network>> open(const Config& config);

  explicit PortNetwork(std::unique_ptr<Port> port) : port_(std::move(port)) {}

  absl::Status admit(Station& station, const Config& config) override;
  void release(Station& station) override;
  std::optional<absl::Status> check_link() override;
  std::uint64_t take_overruns() override;

 private:
  /// What a station holds besides its address.
  struct Claim {
    net::FileDescriptor kernel_socket = {};
    FlowRule rule = {};
  };

  absl::Status start(const Config& config);
  absl::Status isolate();
  absl::Status choose_mtu(const Config& config);
  /// What the device is set to, which may differ from what endpoints send.
  std::uint16_t port_mtu(const Config& config) const;
  bool sets_mtu(const Config& config) const;
  /// How the device could read bodies from msgbufs, if it is started for chains.
  BodyAccess possible_body_access() const;
  void choose_offloads(const Config& config);
  absl::Status start_port(Port::Plan plan);
  /// Leaves the port stopped unless it has all the queues of `plan`, and rules to fill them.
  absl::Status start_with_rules(const Port::Plan& plan);
  absl::Status start_queues(Port::Plan plan);
  absl::Status wait_for_link(Duration limit);
  void describe_port();
  /// Whether the driver is software that copies each frame and ignores the port's MTU.
  bool copies_frames() const;
  std::uint16_t free_queue() const;
  std::optional<Mac> ask_for(Station& from, Ip ip) override;

  std::unique_ptr<Port> port_;
  std::optional<KernelInterface> kernel_;
  std::uint16_t queues_ = 1;
  FlowRule arp_rule_;
  std::map<const Station*, Claim> claims_;
  std::uint64_t overruns_taken_ = 0;
};

}  // namespace rpc::dpdk
