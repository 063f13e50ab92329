#include "transports/dpdk/network.h"

#include <bit>
#include <map>
#include <mutex>
#include <random>

#include "lib/base/text.h"
#include "transports/dpdk/eal.h"
#include "transports/dpdk/memif/open.h"
#include "transports/dpdk/port_network.h"

namespace rpc::dpdk {
namespace {

using detail::concat;

struct OpenNetworks {
  struct Entry {
    Devargs device;
    std::weak_ptr<Network> network;
  };

  /// Held while a network opens or closes, and while an endpoint joins or leaves.
  std::mutex mutex;
  std::map<std::string, Entry> by_name;
};

// Never destroyed, so that an endpoint may be a static object.
OpenNetworks& open_networks() {
  static auto* const networks = new OpenNetworks;
  return *networks;
}

// The local network is not a real device, so endpoints with different settings get separate ones.
std::string name_of_network(const Config& config) {
  if (!config.is_local()) return config.device.name();
  return concat(kLocalDevice, " ", format_ip(config.address.ip), " ", config.mtu_or_default(), " ",
                config.descriptors);
}

absl::StatusOr<std::shared_ptr<Network>> open_network(const Config& config) {
  if (absl::Status status = AsymmetricRwLock::enable(); !status.ok()) return status;
  const bool is_wire =
      config.device.name().starts_with("net_memif") && config.device.has_arguments();
  return config.is_local() || is_wire ? open_memif(config) : PortNetwork::open(config);
}

absl::StatusOr<std::shared_ptr<Network>> share_network(const Config& config) {
  auto& by_name = open_networks().by_name;
  std::erase_if(by_name, [](const auto& entry) { return entry.second.network.expired(); });
  const auto found = by_name.find(name_of_network(config));
  if (found == by_name.end()) {
    absl::StatusOr<std::shared_ptr<Network>> opened = open_network(config);
    if (opened.ok()) by_name[name_of_network(config)] = {config.device, *opened};
    return opened;
  }
  if (config.device.has_arguments() && config.device != found->second.device) {
    return absl::InvalidArgumentError(
        concat("this process has the device '", found->second.device.text(),
               "' open; give the same arguments or none, or another name for another device"));
  }
  std::shared_ptr<Network> network = found->second.network.lock();
  if (config.mtu > network->properties().mtu) {
    return absl::InvalidArgumentError(
        concat("mtu is ", *config.mtu, ", but another endpoint started ", config.device.name(),
               " with ", network->properties().mtu, "; open the one with the largest mtu first"));
  }
  return network;
}

}  // namespace

std::optional<Path> Network::find_local_endpoint(const Address& peer) const {
  if (vswitch_.find(peer) == nullptr) return std::nullopt;
  return Path{properties_.mac, peer.port, peer.ip, VirtualSwitch::kLoopback};
}

void Network::set_body_access(BodyAccess access) {
  if (access == BodyAccess::kDuringSend) {
    // Each thread's caches hold up to about 200. If the pool runs out, bodies are copied, and so
    // they are if an application's own EAL has no memory for it.
    constexpr std::uint32_t kSegments = 4095;
    absl::StatusOr<std::unique_ptr<MbufPool>> pool = MbufPool::create({.frames = kSegments});
    if (!pool.ok()) return;
    segment_pool_ = *std::move(pool);
  }
  properties_.body_access = access;
}

absl::Status Network::choose_port(Address& address,
                                  absl::FunctionRef<absl::Status(const Address&)> claim) {
  if (address.port != 0) return claim(address);
  constexpr unsigned kFirstPort = 49152;
  constexpr unsigned kPorts = 16384;
  // At random, so that a restarted process seldom inherits the traffic of its predecessor.
  const unsigned start = std::random_device()() % kPorts;
  absl::Status status;
  for (unsigned tries = 0; tries < kPorts; ++tries) {
    address.port = rte_cpu_to_be_16(kFirstPort + (start + tries) % kPorts);
    status = claim(address);
    if (!absl::IsAlreadyExists(status)) break;
  }
  return status;
}

absl::StatusOr<std::unique_ptr<Membership>> Membership::join(const Config& config) {
  const std::scoped_lock lock(open_networks().mutex);
  absl::StatusOr<std::shared_ptr<Network>> shared = share_network(config);
  if (!shared.ok()) return shared.status();
  Network& network = **shared;
  // memif rings are short, but one backlog is fed by all peers and has no back-pressure.
  const std::uint32_t least_backlog_frames = config.is_local() ? 1024 : 0;
  auto endpoint = std::make_unique<LocalEndpoint>(
      network.vswitch().rw_lock(),
      std::max<std::uint32_t>(network.properties().rx_capacity_frames, least_backlog_frames));
  if (absl::Status status = network.admit(*endpoint, config); !status.ok()) return status;
  network.vswitch().add(*endpoint);
  return std::unique_ptr<Membership>(new Membership(*shared, std::move(endpoint)));
}

Membership::~Membership() {
  const std::scoped_lock lock(open_networks().mutex);
  network_->vswitch().remove(*endpoint_);
  network_->release(*endpoint_);
  endpoint_.reset();
  network_.reset();
}

}  // namespace rpc::dpdk
