// DPDK between the processes of one machine, for tests and benchmarks that have no NIC. It is a
// module of its own, so a program on a NIC does not load it.
#pragma once

#include "transports/dpdk/network.h"

namespace rpc::dpdk {

/// Opens the device `memif`, or one net_memif link that the user described.
absl::StatusOr<std::shared_ptr<Network>> open_memif(const Config& config);

}  // namespace rpc::dpdk
