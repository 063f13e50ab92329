#include "transports/dpdk/arp_network.h"

#include <algorithm>

#include "lib/base/text.h"

namespace rpc::dpdk {

absl::Status ArpNetwork::admit(LocalEndpoint& endpoint, const Config& config) {
  endpoint.address = config.address;
  if (endpoint.address.ip == 0 || is_loopback(endpoint.address.ip)) {
    return absl::InvalidArgumentError(
        detail::concat("the device ", config.device.name(), " needs an IPv4 address other than ",
                       "loopback; give it in address, as 10.0.0.2:31850, or in dpdk_ip"));
  }
  const absl::Status status = choose_port(endpoint.address, [&](const Address& address) {
    if (std::ranges::count(addresses_, address) == 0) return absl::OkStatus();
    return absl::AlreadyExistsError(detail::concat("another endpoint of this process has ",
                                                   to_string(address), "; choose another port"));
  });
  if (status.ok()) addresses_.push_back(endpoint.address);
  return status;
}

void ArpNetwork::release(LocalEndpoint& endpoint) { std::erase(addresses_, endpoint.address); }

absl::StatusOr<std::optional<Path>> ArpNetwork::find(LocalEndpoint& from, const Address& peer,
                                                     const Subnet& subnet) {
  // The IP address is this process's, and an endpoint may still bind the port.
  if (vswitch_.has_ip(peer.ip) && !properties_.isolated) {
    return Path{properties_.mac, peer.port, peer.ip, VirtualSwitch::kLoopback};
  }
  const std::optional<Ip> hop = subnet.next_hop(from.address.ip, peer.ip);
  if (!hop || is_loopback(peer.ip)) {
    return absl::InvalidArgumentError(detail::concat(
        "there is no route from ", format_ip(from.address.ip), " to ", format_ip(peer.ip),
        hop ? "; loopback needs device=memif" : "; set dpdk_gateway, or a shorter prefix"));
  }

  const Time now = shared_now();
  const std::scoped_lock lock(mutex_);
  NeighborTable::LookUp neighbor = neighbors_.look_up(*hop, now);
  if (neighbor.send_request) neighbor.mac = request_mac(from, *hop);
  if (neighbor.send_request && neighbor.mac) neighbors_.learn(*hop, *neighbor.mac, now);
  if (neighbor.mac) return Path{*neighbor.mac, peer.port, peer.ip, VirtualSwitch::kOnlyLink};
  // Not an error, since the peer may still be starting.
  if (neighbor.unanswered_for > std::chrono::seconds(2) && unanswered_log_.allow(now)) {
    detail::log(detail::LogLevel::kWarning,
                detail::concat(format_ip(*hop), " does not answer ARP; check that it runs, and ",
                               "that it is on this link or dpdk_gateway is set"));
  }
  return std::nullopt;
}

std::optional<Mac> ArpNetwork::request_mac(LocalEndpoint& from, Ip ip) {
  send(from, {.sender_mac = properties_.mac, .sender_ip = from.address.ip, .target_ip = ip});
  return std::nullopt;
}

void ArpNetwork::on_other_frame(LocalEndpoint& reader, Bytes frame) {
  const std::optional<ArpMessage> message = decode_arp(frame);
  if (!message) return;
  if (message->is_request && vswitch_.has_ip(message->target_ip)) {
    send(reader, {.is_request = false,
                  .sender_mac = properties_.mac,
                  .sender_ip = message->target_ip,
                  .target_mac = message->sender_mac,
                  .target_ip = message->sender_ip});
  }
  const std::scoped_lock lock(mutex_);
  neighbors_.learn(message->sender_ip, message->sender_mac, shared_now());
}

// ARP requests are retried, so a frame that cannot be sent is dropped.
void ArpNetwork::send(LocalEndpoint& from, const ArpMessage& message) {
  const Link* link = vswitch_.link(VirtualSwitch::kOnlyLink);
  rte_mbuf* frame = link != nullptr ? rte_pktmbuf_alloc(pool()) : nullptr;
  if (frame == nullptr) return;
  const ArpFrame bytes = encode(message);
  std::memcpy(rte_pktmbuf_mtod(frame, void*), bytes.data(), bytes.size());
  frame->pkt_len = frame->data_len = bytes.size();
  if (vswitch_.transmit(from, *link, {&frame, 1}) != 1U) rte_pktmbuf_free(frame);
}

}  // namespace rpc::dpdk
