// Opens one endpoint's transport.
#pragma once

#include <span>

#include "librpc/transport.h"
#include "transports/dpdk/pci.h"

namespace rpc::dpdk {

absl::StatusOr<std::unique_ptr<Transport>> open_transport(std::string_view address,
                                                          Settings& settings,
                                                          std::span<const PciDevice> pci_devices);

}  // namespace rpc::dpdk
