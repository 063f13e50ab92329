// An rte_flow rule that steers matching frames to one receive queue.
#pragma once

#include <absl/status/statusor.h>
#include <rte_flow.h>

#include <memory>

#include "transports/dpdk/frame.h"

namespace rpc::dpdk {

/// A rule must be destroyed before its port stops.
class FlowRule {
 public:
  FlowRule() = default;

  /// Creates the rule rather than validating it, since a PMD may validate what it cannot create.
  static absl::StatusOr<FlowRule> for_udp(std::uint16_t port, const Mac& mac,
                                          const Address& destination, std::uint16_t queue);
  static absl::StatusOr<FlowRule> for_arp(std::uint16_t port, std::uint16_t queue);

  explicit operator bool() const { return flow_ != nullptr; }

 private:
  struct Destroy {
    void operator()(rte_flow* flow) const;
    std::uint16_t port;
  };

  static absl::StatusOr<FlowRule> create(std::uint16_t port, const rte_flow_item* pattern,
                                         std::uint16_t queue);

  std::unique_ptr<rte_flow, Destroy> flow_;
};

/// Turns on flow isolation, so that the port receives only what its rules match.
absl::Status isolate_port(std::uint16_t port);

}  // namespace rpc::dpdk
