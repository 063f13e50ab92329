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

  absl::Status admit(LocalEndpoint& endpoint, const Config& config) override;
  void release(LocalEndpoint& endpoint) override;
  std::optional<absl::Status> check_link() override;
  std::uint64_t take_overruns() override;

 private:
  /// The resources that an endpoint holds besides its address.
  struct Claim {
    net::FileDescriptor kernel_socket = {};
    FlowRule rule = {};
  };

  absl::Status start(const Config& config);
  absl::Status isolate();
  absl::Status choose_mtu(const Config& config);
  /// The MTU to configure on the device, which may differ from the one that endpoints use.
  std::uint16_t port_mtu(const Config& config) const;
  bool sets_mtu(const Config& config) const;
  /// How the device could read bodies from msgbufs, if it were started with multi-segment sends.
  BodyAccess possible_body_access() const;
  void choose_offloads(const Config& config);
  absl::Status start_port(Port::Params params);
  /// Leaves the port stopped unless it accepts both the queues of `params` and flow rules.
  absl::Status start_with_rules(const Port::Params& params);
  absl::Status start_queues(Port::Params params);
  absl::Status wait_for_link(Duration limit);
  void describe_port();
  /// Whether the driver is software that copies each frame and ignores the port's MTU.
  bool copies_frames() const;
  std::uint16_t free_queue() const;
  std::optional<Mac> request_mac(LocalEndpoint& from, Ip ip) override;

  std::unique_ptr<Port> port_;
  std::optional<KernelInterface> kernel_;
  std::uint16_t queues_ = 1;
  FlowRule arp_rule_;
  std::map<const LocalEndpoint*, Claim> claims_;
  std::uint64_t overruns_taken_ = 0;
};

}  // namespace rpc::dpdk
