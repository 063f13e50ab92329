// Lets a device read memory that is not the EAL's, at its virtual address.
#pragma once

#include <absl/status/status.h>
#include <rte_dev.h>

#include <cstddef>
#include <span>

namespace rpc::dpdk {

/// False with no IOMMU, and for drivers that reach only their own pools, as mlx4 and mana do.
bool supports_dma_mapping(rte_device* device);

/// `region` must be whole pages.
absl::Status map_for_dma(rte_device* device, std::span<std::byte> region);
void unmap_for_dma(rte_device* device, std::span<std::byte> region);

}  // namespace rpc::dpdk
