#include "transports/dpdk/memif/open.h"

#include <random>

#include "transports/dpdk/eal.h"
#include "transports/dpdk/memif/local_network.h"
#include "transports/dpdk/memif/memif_wire.h"

namespace rpc::dpdk {

absl::Status Network::prepare_for_memif(const Config& config) {
  if (absl::Status status = start_eal(config); !status.ok()) return status;
  // A random, unicast, locally administered MAC. DPDK's generator is not safe on every thread.
  std::random_device random;
  for (std::uint8_t& byte : properties_.mac) byte = static_cast<std::uint8_t>(random());
  properties_.mac[0] = RTE_ETHER_LOCAL_ADMIN_ADDR;
  properties_.driver = "net_memif";
  properties_.mtu = config.mtu_or_default();
  properties_.rx_capacity_frames = config.descriptors;
  properties_.why_no_flows = "net_memif has no rte_flow";
  auto pool = MbufPool::create({.frames = MbufPool::kExtraMbufs + config.descriptors,
                                .frame_bytes = memif_buffer_bytes(properties_.mtu)});
  if (!pool.ok()) return pool.status();
  pool_ = *std::move(pool);
  if (config.zero_copy.value_or(true)) set_body_access(kMemifBodyAccess);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Network>> open_memif(const Config& config) {
  return config.is_local() ? LocalNetwork::open(config) : MemifWire::open(config);
}

// stub.cc looks this symbol up when it loads the module.
extern "C" LIBRPC_API const auto librpc_open_memif = &open_memif;

}  // namespace rpc::dpdk
