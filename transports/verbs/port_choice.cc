#include "transports/verbs/port_choice.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "lib/base/text.h"

namespace rpc::verbs {
namespace {

using detail::concat;

bool is_link_local(const Gid& gid) {
  constexpr Gid kIpv4LinkLocal = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 169, 254};
  return (gid[0] == 0xfe && gid[1] == 0x80) ||
         std::equal(gid.begin(), gid.end() - 2, kIpv4LinkLocal.begin());
}

// Higher is better. Indexes differ from host to host, so only type and address count, and two
// hosts that are set up alike choose GIDs that reach each other.
auto gid_rank(const GidEntry& entry, const PortCriteria& criteria) {
  return std::tuple(entry.gid == criteria.address, is_roce_v2(entry.network),
                    entry.network != Network::kInfiniband && !is_link_local(entry.gid),
                    entry.network == Network::kRoceV2Ipv4);
}

bool has_interface(const Port& port, const std::string& name) {
  return !name.empty() && std::ranges::count(port.gids, name, &GidEntry::interface) != 0;
}

bool is_wanted(const Port& port, const PortCriteria& criteria) {
  const std::string& name = criteria.device;
  if (criteria.port && *criteria.port != port.number) return false;
  return name.empty() || name == port.device ||
         name == concat(port.device, ":", int{port.number}) || name == port.interface ||
         has_interface(port, name);
}

absl::StatusOr<GidEntry> choose_gid(const Port& port, const PortCriteria& criteria) {
  const bool by_interface = has_interface(port, criteria.device);
  const GidEntry* best = nullptr;
  std::vector<std::string> table;
  for (const GidEntry& entry : port.gids) {
    if (by_interface && entry.interface != criteria.device) continue;
    table.push_back(
        concat(entry.index, " (", describe(entry.gid), ", ", describe(entry.network), ")"));
    if (criteria.gid_index && *criteria.gid_index != entry.index) continue;
    if (best == nullptr || gid_rank(entry, criteria) > gid_rank(*best, criteria)) best = &entry;
  }
  if (best != nullptr) return *best;
  if (table.empty()) {
    return absl::FailedPreconditionError(concat(
        port.name(), " has no GID; give its interface an IP address, in this network namespace"));
  }
  return absl::NotFoundError(concat(port.name(), " has no GID at index ", *criteria.gid_index,
                                    "; set verbs_gid_index to one of ",
                                    absl::StrJoin(table, ", ")));
}

absl::StatusOr<std::uint16_t> choose_pkey_index(const Port& port, const PortCriteria& criteria) {
  constexpr std::uint16_t kDefaultPartition = 0x7fff;
  const auto pkey_rank = [](std::uint16_t pkey) {
    return std::pair(is_full_member(pkey), partition_of(pkey) == kDefaultPartition);
  };
  std::optional<std::uint16_t> best;
  std::vector<std::string> table;
  for (std::size_t index = 0; index < port.pkeys.size(); ++index) {
    const std::uint16_t pkey = port.pkeys[index];
    if (partition_of(pkey) == 0) continue;
    table.push_back(describe_key(pkey));
    if (criteria.pkey && partition_of(*criteria.pkey) != partition_of(pkey)) continue;
    if (!best || pkey_rank(pkey) > pkey_rank(port.pkeys[*best]))
      best = static_cast<std::uint16_t>(index);
  }
  if (best) return *best;
  if (table.empty()) {
    return absl::FailedPreconditionError(
        concat(port.name(), " is in no partition; add it to one in the subnet manager"));
  }
  return absl::NotFoundError(concat(port.name(), " has no P_Key ", describe_key(*criteria.pkey),
                                    "; set verbs_pkey to one of ", absl::StrJoin(table, ", ")));
}

absl::Status inactive_port(const Port& port) {
  std::string fix = "check its cable";
  if (port.link_layer() == LinkLayer::kEthernet) {
    fix += concat(", and run: sudo ip link set ",
                  port.interface.empty() ? "INTERFACE" : port.interface, " up");
  } else if (port.attributes.state != IBV_PORT_DOWN) {
    fix = "the fabric needs a subnet manager, such as opensm";
  }
  return absl::UnavailableError(
      concat("the port of ", port.name(), " is ", port.state(), "; ", fix));
}

absl::Status no_such_port(const PortList& list, const PortCriteria& criteria) {
  std::vector<std::string> usable;
  std::vector<std::string> parts;
  for (const Port& port : list.ports) {
    if (port.link_layer() == criteria.link_layer) {
      usable.push_back(concat(port.name(), " (", port.interface, port.interface.empty() ? "" : ", ",
                              port.state(), ")"));
    } else if (is_wanted(port, criteria)) {
      parts.push_back(
          concat(port.name(), " needs the transport ", transport_name(port.link_layer())));
    }
  }
  if (!usable.empty()) parts.push_back("set device to one of " + absl::StrJoin(usable, ", "));
  parts.insert(parts.end(), list.problems.begin(), list.problems.end());
  if (parts.empty()) {
    parts.emplace_back("install ibverbs-providers and load the NIC's RDMA driver");
    if (criteria.link_layer == LinkLayer::kEthernet) {
      parts.back() += ", or add Soft-RoCE with: sudo rdma link add rxe0 type rxe netdev INTERFACE";
    }
  }
  return absl::NotFoundError(
      concat("there is no ", transport_name(criteria.link_layer), " device",
             criteria.device.empty() ? "" : concat(" '", criteria.device, "'"),
             criteria.port ? concat(" with a port ", *criteria.port) : "", "; ",
             absl::StrJoin(parts, "; ")));
}

}  // namespace

absl::StatusOr<PortChoice> choose_on_port(const Port& port, const PortCriteria& criteria) {
  if (!port.is_active()) return inactive_port(port);
  absl::StatusOr<GidEntry> gid = choose_gid(port, criteria);
  if (!gid.ok()) return gid.status();
  const absl::StatusOr<std::uint16_t> pkey_index = choose_pkey_index(port, criteria);
  if (!pkey_index.ok()) return pkey_index.status();
  return PortChoice{.port = port, .gid = *std::move(gid), .pkey_index = *pkey_index};
}

absl::StatusOr<PortChoice> choose_port(const PortList& list, const PortCriteria& criteria) {
  const auto rank = [&](const PortChoice& choice) {
    return std::pair(gid_rank(choice.gid, criteria), choice.port.speed_gbps());
  };
  std::optional<PortChoice> best;
  absl::Status failure;
  for (const Port& port : list.ports) {
    if (port.link_layer() != criteria.link_layer || !is_wanted(port, criteria)) continue;
    absl::StatusOr<PortChoice> choice = choose_on_port(port, criteria);
    if (!choice.ok()) {
      // An active port's error is more useful than that of an unplugged spare port.
      if (failure.ok() || port.is_active()) failure = choice.status();
    } else if (!best || rank(*choice) > rank(*best)) {
      best = *std::move(choice);
    }
  }
  if (best) return *std::move(best);
  return failure.ok() ? no_such_port(list, criteria) : failure;
}

}  // namespace rpc::verbs
