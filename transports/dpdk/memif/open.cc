#include "transports/dpdk/memif/open.h"

#include <random>

#include "transports/dpdk/eal.h"
#include "transports/dpdk/memif/local_network.h"
#include "transports/dpdk/memif/memif_wire.h"

namespace rpc::dpdk {

absl::Status Network::prepare_for_memif(const Config& config) {
  if (absl::Status status = start_eal(config); !status.ok()) return status;
  // Random, unicast and locally administered. DPDK's generator is not safe on any thread.
  std::random_device random;
  for (std::uint8_t& byte : abilities_.mac) byte = static_cast<std::uint8_t>(random());
  abilities_.mac[0] = RTE_ETHER_LOCAL_ADMIN_ADDR;
  abilities_.driver = "net_memif";
  abilities_.mtu = config.mtu_or_default();
  abilities_.rx_capacity_frames = config.descriptors;
  abilities_.body_access = kMemifBodyAccess;
  abilities_.why_no_flows = "net_memif has no rte_flow";
  auto pool = MbufPool::create({.frames = MbufPool::kSpareFrames + config.descriptors,
                                .frame_bytes = memif_buffer_bytes(abilities_.mtu)});
  if (!pool.ok()) return pool.status();
  pool_ = *std::move(pool);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Network>> open_memif(const Config& config) {
  return config.is_local() ? LocalNetwork::open(config) : MemifWire::open(config);
}

// For stub.cc.
extern "C" LIBRPC_API const auto librpc_open_memif = &open_memif;

}  // namespace rpc::dpdk
