#include "transports/dpdk/flow_rule.h"

#include <rte_errno.h>

#include <algorithm>
#include <array>
#include <bit>

#include "lib/base/text.h"
#include "transports/dpdk/eal.h"

namespace rpc::dpdk {
namespace {

absl::Status flow_error(const ControlLock& control, const rte_flow_error& error) {
  return control.error(rte_errno, error.message != nullptr ? error.message : "rte_flow failed");
}

rte_flow_item item(rte_flow_item_type type, const void* spec = nullptr,
                   const void* mask = nullptr) {
  return {.type = type, .spec = spec, .last = nullptr, .mask = mask};
}

}  // namespace

absl::StatusOr<FlowRule> FlowRule::for_udp(std::uint16_t port, const Mac& mac,
                                           const Address& destination, std::uint16_t queue) {
  rte_flow_item_ipv4 ip{};
  rte_flow_item_ipv4 ip_mask{};
  ip.hdr.dst_addr = destination.ip;
  ip_mask.hdr.dst_addr = UINT32_MAX;
  rte_flow_item_udp udp{};
  rte_flow_item_udp udp_mask{};
  udp.hdr.dst_port = destination.port;
  udp_mask.hdr.dst_port = UINT16_MAX;
  std::array pattern = {item(RTE_FLOW_ITEM_TYPE_ETH), item(RTE_FLOW_ITEM_TYPE_IPV4, &ip, &ip_mask),
                        item(RTE_FLOW_ITEM_TYPE_UDP, &udp, &udp_mask),
                        item(RTE_FLOW_ITEM_TYPE_END)};
  absl::StatusOr<FlowRule> rule = create(port, pattern.data(), queue);
  if (rule.ok()) return rule;

  // mlx4 needs a MAC address to match IP and UDP fields, while ixgbe refuses a rule that has one.
  rte_flow_item_eth ethernet{};
  rte_flow_item_eth ethernet_mask{};
  ethernet.hdr.dst_addr = std::bit_cast<rte_ether_addr>(mac);
  std::ranges::fill(ethernet_mask.hdr.dst_addr.addr_bytes, UINT8_MAX);
  pattern.front() = item(RTE_FLOW_ITEM_TYPE_ETH, &ethernet, &ethernet_mask);
  return create(port, pattern.data(), queue);
}

absl::StatusOr<FlowRule> FlowRule::for_arp(std::uint16_t port, std::uint16_t queue) {
  rte_flow_item_eth ethernet{};
  rte_flow_item_eth mask{};
  ethernet.hdr.ether_type = RTE_BE16(RTE_ETHER_TYPE_ARP);
  mask.hdr.ether_type = UINT16_MAX;
  const std::array pattern = {item(RTE_FLOW_ITEM_TYPE_ETH, &ethernet, &mask),
                              item(RTE_FLOW_ITEM_TYPE_END)};
  return create(port, pattern.data(), queue);
}

absl::StatusOr<FlowRule> FlowRule::create(std::uint16_t port, const rte_flow_item* pattern,
                                          std::uint16_t queue) {
  const ControlLock control;
  rte_flow_attr attributes{};
  attributes.ingress = 1;
  const rte_flow_action_queue target{.index = queue};
  const std::array<rte_flow_action, 2> actions = {
      {{RTE_FLOW_ACTION_TYPE_QUEUE, &target}, {RTE_FLOW_ACTION_TYPE_END, nullptr}}};
  rte_flow_error error{};
  FlowRule rule;
  rule.flow_ = {rte_flow_create(port, &attributes, pattern, actions.data(), &error), {port}};
  if (!rule) return flow_error(control, error);
  return rule;
}

void FlowRule::Destroy::operator()(rte_flow* flow) const {
  const ControlLock control;
  rte_flow_error ignored{};
  rte_flow_destroy(port, flow, &ignored);
}

absl::Status isolate_port(std::uint16_t port) {
  const ControlLock control;
  rte_flow_error error{};
  return rte_flow_isolate(port, 1, &error) == 0 ? absl::OkStatus() : flow_error(control, error);
}

}  // namespace rpc::dpdk
