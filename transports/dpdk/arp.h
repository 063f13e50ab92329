// ARP frames and the neighbor table. Nothing here touches a device or a clock.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <chrono>
#include <optional>

#include "librpc/types.h"
#include "transports/dpdk/frame.h"

namespace rpc::dpdk {

struct ArpMessage {
  bool is_request = true;
  Mac sender_mac{};
  Ip sender_ip = 0;
  /// Unknown in a request, which is broadcast.
  Mac target_mac{};
  Ip target_ip = 0;

  bool operator==(const ArpMessage&) const = default;
};

/// Padded to Ethernet's minimum frame length.
using ArpFrame = std::array<std::byte, RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN>;

ArpFrame encode(const ArpMessage& message);
std::optional<ArpMessage> decode_arp(Bytes frame);

/// Tells which addresses are on the link, and which router reaches the others.
struct Subnet {
  Ip mask = 0;
  Ip gateway = 0;

  /// Nothing if `peer` is outside the subnet of `own` and there is no gateway.
  std::optional<Ip> next_hop(Ip own, Ip peer) const {
    if (((own ^ peer) & mask) == 0) return peer;
    return gateway != 0 ? std::optional(gateway) : std::nullopt;
  }
};

/// The ARP cache. It holds only addresses that were looked up, so unsolicited ARP cannot fill it.
class NeighborTable {
 public:
  static constexpr std::size_t kMaxEntries = 16384;
  /// A route keeps its MAC, so this only bounds how long new sessions use a replaced NIC's old one.
  static constexpr Duration kLifetime = std::chrono::seconds(2);
  static constexpr Duration kFirstRetry = std::chrono::milliseconds(10);
  static constexpr Duration kLongestRetry = std::chrono::milliseconds(250);

  struct LookUp {
    std::optional<Mac> mac = {};
    /// Whether to send a request now.
    bool send_request = false;
    /// How long requests have gone unanswered.
    Duration unanswered_for{};
  };
  LookUp look_up(Ip ip, Time now);

  void learn(Ip ip, const Mac& mac, Time now);

  std::size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    std::optional<Mac> mac = {};
    /// When the MAC was learned or, while it is unknown, first requested.
    Time since;
    Time next_request;
  };

  static bool is_stale(const Entry& entry, Time now) {
    return now >= (entry.mac ? entry.since : entry.next_request) + kLifetime;
  }

  absl::flat_hash_map<Ip, Entry> entries_;
};

}  // namespace rpc::dpdk
