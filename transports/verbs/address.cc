#include "transports/verbs/address.h"

#include <algorithm>

#include "lib/base/text.h"
#include "lib/net/socket_address.h"

namespace rpc::verbs {
namespace {

constexpr std::size_t kSubnetPrefixBytes = 8;

absl::Status mismatch(std::string_view what, std::string_view theirs, std::string_view ours,
                      std::string_view fix) {
  return absl::FailedPreconditionError(
      detail::concat("the peer uses ", what, theirs, " and this endpoint ", ours, "; ", fix));
}

}  // namespace

absl::StatusOr<Peer> peer_for(const Identity& local, const Identity& remote) {
  if (remote.qp_number == 0) return absl::UnavailableError("the peer's RDMA port has failed");
  if (remote.network != local.network) {
    return mismatch("", describe(remote.network), describe(local.network),
                    "give both the same transport, and a verbs_gid_index of the same type");
  }
  if (remote.qkey != local.qkey) {
    return mismatch("the Q_Key ", describe_key(remote.qkey), describe_key(local.qkey),
                    "give both the same verbs_qkey");
  }
  if (partition_of(remote.pkey) != partition_of(local.pkey) ||
      !(is_full_member(remote.pkey) || is_full_member(local.pkey))) {
    return mismatch("the P_Key ", describe_key(remote.pkey), describe_key(local.pkey),
                    "set verbs_pkey to a shared partition, with at least one full member");
  }
  if (local.network != Network::kInfiniband) {
    return Peer{{.gid = remote.gid, .is_global = 1}, remote.qp_number};
  }
  if (!std::equal(local.gid.begin(), local.gid.begin() + kSubnetPrefixBytes, remote.gid.begin())) {
    return mismatch("the GID ", describe(remote.gid), describe(local.gid),
                    "they are on different subnets, and InfiniBand routers are not supported");
  }
  if (local.needs_grh == 0 && remote.needs_grh == 0) {
    return Peer{{.lid = remote.lid}, remote.qp_number};
  }
  return Peer{{.gid = remote.gid, .lid = remote.lid, .is_global = 1}, remote.qp_number};
}

bool is_same_port(const Identity& local, const PeerHost& host) {
  if (host.lid != local.lid) return false;
  // Virtual functions may share a LID, and are then told apart by their GIDs.
  return host.is_global != 0 ? host.gid == local.gid : local.network == Network::kInfiniband;
}

ibv_ah_attr path_to(const PeerHost& host, ibv_ah_attr common) {
  std::ranges::copy(host.gid, common.grh.dgid.raw);
  common.dlid = host.lid;
  common.is_global = static_cast<std::uint8_t>(host.is_global);
  return common;
}

std::string describe(Network network) {
  switch (network) {
    case Network::kInfiniband:
      return "InfiniBand";
    case Network::kRoceV1:
      return "RoCE v1";
    case Network::kRoceV2Ipv4:
      return "RoCE v2 over IPv4";
    case Network::kRoceV2Ipv6:
      return "RoCE v2 over IPv6";
  }
  return "an unknown network";
}

std::string describe(const Gid& gid) { return net::SocketAddress{.ip = gid}.host(); }

std::string describe(const PeerHost& host) {
  if (host.lid == 0) return "GID " + describe(host.gid);
  return detail::concat("LID ", host.lid, host.is_global != 0 ? " GID " + describe(host.gid) : "");
}

std::string describe(const Peer& peer) {
  return detail::concat(describe(peer.host), " QP ", peer.qp_number);
}

std::string describe_key(std::uint32_t key) {
  return absl::StrCat("0x", absl::Hex(key, absl::kZeroPad4));
}

}  // namespace rpc::verbs
