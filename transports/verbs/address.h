// How queue pairs are named on the fabric, and which of them can reach each other.
#pragma once

#include <absl/status/statusor.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

namespace rpc::verbs {

using Gid = std::array<std::uint8_t, 16>;

/// The kind of network header that packets carry. The values are sent in the address exchange.
enum class Network : std::uint8_t {
  kInfiniband = 0,
  kRoceV1 = 1,
  kRoceV2Ipv4 = 2,
  kRoceV2Ipv6 = 3,
};

inline bool is_roce_v2(Network network) {
  return network == Network::kRoceV2Ipv4 || network == Network::kRoceV2Ipv6;
}

/// The address of a remote port. Each needs one address handle.
struct PeerHost {
  /// Zero unless `is_global`.
  Gid gid{};
  /// Zero on RoCE.
  std::uint16_t lid = 0;
  /// Whether packets carry a GRH, as they always do on RoCE.
  std::uint16_t is_global = 0;

  bool operator==(const PeerHost& other) const {
    return std::memcmp(this, &other, sizeof(other)) == 0;
  }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const PeerHost& host) {
    return Hash::combine_contiguous(std::move(hash), reinterpret_cast<const char*>(&host),
                                    sizeof(host));
  }
};

/// What a `Route` holds.
struct Peer {
  PeerHost host;
  /// Zero for a sender that cannot be answered.
  std::uint32_t qp_number = 0;
};

/// What a peer needs to know to reach an endpoint's queue pair.
struct Identity {
  Gid gid{};
  /// Zero while the endpoint has no working queue pair.
  std::uint32_t qp_number = 0;
  std::uint32_t qkey = 0;
  std::uint16_t lid = 0;
  std::uint16_t pkey = 0;
  Network network = Network::kInfiniband;
  std::uint8_t needs_grh = 0;
  std::uint16_t reserved = 0;
};

inline bool is_full_member(std::uint16_t pkey) { return (pkey & 0x8000) != 0; }
inline std::uint16_t partition_of(std::uint16_t pkey) { return pkey & 0x7fff; }

/// Returns the route from `local` to `remote`. The fabric silently drops packets whose keys or
/// network type do not match, so a mismatch is reported here.
absl::StatusOr<Peer> peer_for(const Identity& local, const Identity& remote);

/// Whether `host` has the addresses of `local`'s own port, so that the device loops packets back.
/// Packets for another port of this machine, or for a GID on another VLAN, cross the fabric.
bool is_same_port(const Identity& local, const PeerHost& host);

/// Adds the address of `host` to the attributes that do not depend on the peer.
ibv_ah_attr path_to(const PeerHost& host, ibv_ah_attr common);

std::string describe(Network network);
/// Formats the GID as an IP address.
std::string describe(const Gid& gid);
std::string describe(const PeerHost& host);
std::string describe(const Peer& peer);
/// A P_Key or Q_Key, in hexadecimal.
std::string describe_key(std::uint32_t key);

}  // namespace rpc::verbs
