#include "transports/verbs/port.h"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "lib/diagnostics/sysfs.h"
#include "lib/net/socket_address.h"
#include "lib/net/system_error.h"

namespace rpc::verbs {
namespace {

using detail::concat;

class DeviceList {
 public:
  std::span<ibv_device*> devices() const {
    return {list_.get(), list_ != nullptr ? static_cast<std::size_t>(count_) : 0};
  }

 private:
  int count_ = 0;
  // Null when the kernel has no RDMA support, which means the same as an empty list.
  Owned<ibv_device*> list_{ibv_get_device_list(&count_)};
};

absl::StatusOr<Owned<ibv_context>> open_listed(ibv_device* device) {
  if (Owned<ibv_context> context{ibv_open_device(device)}) return context;
  const int error = errno;
  return net::system_error(error, concat("cannot open ", ibv_get_device_name(device)),
                           "this user needs to read and write /dev/infiniband/uverbs*");
}

GidEntry to_entry(const ibv_gid_entry& raw) {
  GidEntry entry{.index = raw.gid_index, .gid = std::to_array(raw.gid.raw), .interface = {}};
  if (raw.gid_type == IBV_GID_TYPE_ROCE_V1) entry.network = Network::kRoceV1;
  if (raw.gid_type == IBV_GID_TYPE_ROCE_V2) {
    const bool is_ipv4 = net::SocketAddress{.ip = entry.gid}.is_ipv4();
    entry.network = is_ipv4 ? Network::kRoceV2Ipv4 : Network::kRoceV2Ipv6;
  }
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(raw.ndev_ifindex, name.data()) != nullptr) entry.interface = name.data();
  return entry;
}

// GID tables have holes, and a container sees only the entries of its own interfaces.
std::vector<GidEntry> query_gids(ibv_context* context, const Port& port) {
  // An address handle's GID index has eight bits.
  const int length = std::min(port.attributes.gid_tbl_len, 256);
  std::vector<GidEntry> gids;
  for (int index = 0; index < length; ++index) {
    ibv_gid_entry raw{};
    if (ibv_query_gid_ex(context, port.number, index, &raw, 0) != 0) continue;
    if (raw.gid.global.interface_id != 0) gids.push_back(to_entry(raw));
  }
  return gids;
}

std::vector<std::uint16_t> query_pkeys(ibv_context* context, const Port& port) {
  std::vector<std::uint16_t> pkeys;
  for (int index = 0; index < port.attributes.pkey_tbl_len; ++index) {
    __be16 pkey = 0;
    pkeys.push_back(ibv_query_pkey(context, port.number, index, &pkey) == 0 ? ntohs(pkey) : 0);
  }
  return pkeys;
}

std::string find_interface(const Port& port, const std::string& pci_path) {
  for (const GidEntry& entry : port.gids) {
    if (!entry.interface.empty()) return entry.interface;
  }
  for (const std::string& name : detail::list_directory(pci_path + "/net")) {
    if (detail::read_integer(concat(pci_path, "/net/", name, "/dev_port")) == port.number - 1) {
      return name;
    }
  }
  return {};
}

template <typename Attributes>
std::uint32_t speed_code(const Attributes& attributes) {
  // Newer headers have this field, for XDR.
  if constexpr (requires { attributes.active_speed_ex; }) {
    if (attributes.active_speed_ex != 0) return attributes.active_speed_ex;
  }
  return attributes.active_speed;
}

double lane_gbps(std::uint32_t code, LinkLayer layer) {
  // Up to QDR, InfiniBand uses 8b/10b encoding. RoCE reuses the speed codes without that overhead.
  const double coding = layer == LinkLayer::kInfiniband ? 0.8 : 1;
  const std::array<std::pair<std::uint32_t, double>, 9> speeds = {{{1, 2.5 * coding},
                                                                   {2, 5 * coding},
                                                                   {4, 10 * coding},
                                                                   {8, 10},
                                                                   {16, 14},
                                                                   {32, 25},
                                                                   {64, 50},
                                                                   {128, 100},
                                                                   {256, 200}}};
  for (const auto& [known, gbps] : speeds) {
    if (known == code) return gbps;
  }
  return 0;
}

int lanes(std::uint8_t width_code) {
  constexpr std::array<std::pair<int, int>, 5> kWidths = {
      {{1, 1}, {2, 4}, {4, 8}, {8, 12}, {16, 2}}};
  for (const auto& [known, count] : kWidths) {
    if (known == width_code) return count;
  }
  return 0;
}

absl::Status add_ports(ibv_device* device, std::vector<Port>& ports) {
  const absl::StatusOr<Owned<ibv_context>> context = open_listed(device);
  if (!context.ok()) return context.status();
  for (int number = 1, count = 1; number <= count; ++number) {
    absl::StatusOr<Port> port = query_port(context->get(), static_cast<std::uint8_t>(number));
    if (!port.ok()) return port.status();
    count = port->device_attributes.phys_port_cnt;
    ports.push_back(*std::move(port));
  }
  return absl::OkStatus();
}

}  // namespace

std::string Port::name() const {
  return device_attributes.phys_port_cnt > 1 ? concat(device, ":", int{number}) : device;
}

LinkLayer Port::link_layer() const {
  // Old drivers leave it unspecified, which means InfiniBand.
  return attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? LinkLayer::kEthernet
                                                          : LinkLayer::kInfiniband;
}

std::string Port::state() const {
  if (is_active()) return "active";
  if (attributes.state == IBV_PORT_INIT) return "initializing";
  return attributes.state == IBV_PORT_ARMED ? "armed" : "down";
}

bool Port::is_soft_roce() const {
  // Older kernels report a vendor id of 0 for Soft-RoCE.
  constexpr std::uint32_t kSoftRoceVendor = 0xffffff;
  return device_attributes.vendor_id == 0 || device_attributes.vendor_id == kSoftRoceVendor;
}

double Port::speed_gbps() const {
  if (!is_active() || is_soft_roce()) return 0;
  return lane_gbps(speed_code(attributes), link_layer()) * lanes(attributes.active_width);
}

absl::StatusOr<Port> query_port(ibv_context* context, std::uint8_t number) {
  Port port;
  port.device = ibv_get_device_name(context->device);
  port.number = number;
  int error = ibv_query_device(context, &port.device_attributes);
  if (error == 0) error = ibv_query_port(context, number, &port.attributes);
  if (error != 0) {
    return net::system_error(error, concat("cannot query port ", int{number}, " of ", port.device));
  }
  port.gids = query_gids(context, port);
  port.pkeys = query_pkeys(context, port);
  const std::string pci_path = std::string(context->device->ibdev_path) + "/device";
  port.interface = find_interface(port, pci_path);
  port.driver = detail::read_link_name(pci_path + "/driver").value_or("");
  port.numa_node = detail::read_integer(pci_path + "/numa_node").value_or(-1);
  return port;
}

PortList list_ports() {
  PortList list;
  const DeviceList found;
  for (ibv_device* device : found.devices()) {
    if (device->transport_type != IBV_TRANSPORT_IB) {
      list.problems.push_back(
          concat(ibv_get_device_name(device), " is neither a RoCE nor an InfiniBand device"));
    } else if (const absl::Status added = add_ports(device, list.ports); !added.ok()) {
      list.problems.emplace_back(added.message());
    }
  }
  std::ranges::sort(list.ports, {},
                    [](const Port& port) { return std::tie(port.device, port.number); });
  return list;
}

absl::StatusOr<Owned<ibv_context>> open_context(const std::string& device) {
  const DeviceList found;
  for (ibv_device* listed : found.devices()) {
    if (ibv_get_device_name(listed) == device) return open_listed(listed);
  }
  return absl::NotFoundError(concat("the device ", device, " has gone"));
}

DeviceSurvey survey(const Port& port) {
  DeviceSurvey device{.name = port.name(), .facts = {{"state", port.state()}}};
  std::vector<Fact>& facts = device.facts;
  if (port.speed_gbps() > 0) facts.push_back({"speed_gbps", port.speed_gbps()});
  facts.push_back({"mtu", std::int64_t{port.active_mtu()}});
  if (port.numa_node >= 0) facts.push_back({"numa_node", port.numa_node});
  if (!port.interface.empty()) facts.push_back({"interface", port.interface});
  if (!port.driver.empty()) facts.push_back({"driver", port.driver});
  facts.push_back({"firmware", std::string(port.device_attributes.fw_ver)});
  if (port.link_layer() == LinkLayer::kInfiniband) {
    facts.push_back({"lid", std::int64_t{port.attributes.lid}});
  }
  for (const GidEntry& entry : port.gids) {
    std::vector<Fact>& row = device.gids.emplace_back();
    row.push_back({"index", std::int64_t{entry.index}});
    row.push_back({"gid", describe(entry.gid)});
    row.push_back({"type", describe(entry.network)});
    if (!entry.interface.empty()) row.push_back({"interface", entry.interface});
  }
  return device;
}

}  // namespace rpc::verbs
