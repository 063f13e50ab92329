#include "transports/dpdk/dma_mapping.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_memory.h>

#include <bit>

#include "lib/base/text.h"
#include "lib/diagnostics/host_checks.h"
#include "lib/memory/region.h"
#include "transports/dpdk/eal.h"

namespace rpc::dpdk {
namespace {

// The EAL maps only memory that is registered with it, and each registration takes one of its 128
// memseg lists. Neither vfio nor mlx5 needs the registration afterwards, so it is undone at once.
// Returns an errno, or 0.
int change_mapping(decltype(rte_dev_dma_map)& change, rte_device* device,
                   std::span<std::byte> region) {
  const ControlLock control;
  const auto iova = reinterpret_cast<std::uintptr_t>(region.data());
  // DPDK keeps a record for each page, so declare the largest page size that the region allows.
  const std::size_t page_bytes = std::size_t{1}
                                 << std::countr_zero(iova | region.size() | RTE_PGSIZE_2M);
  if (rte_extmem_register(region.data(), region.size(), nullptr, 0, page_bytes) != 0) {
    return rte_errno;
  }
  // vfio does not set `rte_errno` when the kernel refuses to pin more memory.
  rte_errno = ENOMEM;
  const int error = change(device, region.data(), iova, region.size()) == 0 ? 0 : rte_errno;
  rte_extmem_unregister(region.data(), region.size());
  return error;
}

}  // namespace

bool supports_dma_mapping(rte_device* device) {
  // In other modes a device needs physical addresses, and the kernel may move a msgbuf's pages.
  if (rte_eal_iova_mode() != RTE_IOVA_VA) return false;
  const auto trial = detail::Region::map(detail::Region::kUnitBytes, {.hugepages = false});
  if (trial == nullptr) return false;
  const int error = change_mapping(rte_dev_dma_map, device, trial->memory());
  if (error == 0) unmap_for_dma(device, trial->memory());
  return error != ENOTSUP;
}

absl::Status map_for_dma(rte_device* device, std::span<std::byte> region) {
  const ControlLock control;
  const int error = change_mapping(rte_dev_dma_map, device, region);
  if (error == 0) return absl::OkStatus();
  std::string fix = "on vfio, DPDK maps at most 256 separate ranges";
  if (const std::optional<std::int64_t> limit = detail::memlock_limit_bytes()) {
    fix += detail::concat(", and the memlock limit is ", *limit, " bytes: `", detail::kMemlockFix,
                          "`");
  }
  return control.error(error, "cannot map msgbufs for the device", fix);
}

void unmap_for_dma(rte_device* device, std::span<std::byte> region) {
  change_mapping(rte_dev_dma_unmap, device, region);
}

}  // namespace rpc::dpdk
