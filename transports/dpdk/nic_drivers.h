// What the sources of DPDK's drivers say of them, and ethdev has no query for.
#pragma once

#include <rte_ethdev.h>
#include <rte_version.h>

#include <cstdint>
#include <string_view>

namespace rpc::dpdk {

inline constexpr std::uint64_t kChecksumOffloads =
    RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;

/// Earlier, iavf does so only with AVX-512, which DPDK does not use by default.
inline constexpr bool kIavfVectorizesChecksums = RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0);

/// Whether a queue that has an interrupt, while that is not armed, may report received frames only
/// when a cache line of their descriptors is full. A lone frame then waits for others.
bool holds_back_frames_with_interrupts(std::string_view driver);

/// The most queue pairs that the driver can start, which may be fewer than it reports.
std::uint16_t max_queue_pairs(const rte_eth_dev_info& info);

/// Whether `rte_eth_dev_set_mtu` detaches the device and attaches it anew, which may leave it
/// unusable. Such a device starts with the standard MTU.
bool reattaches_to_set_mtu(std::string_view driver);

/// Whether the driver has a vectorized transmit function that it uses with `offloads`, and gives up
/// for `RTE_ETH_TX_OFFLOAD_MULTI_SEGS`.
bool has_vector_transmit(std::string_view driver, std::uint64_t offloads);

}  // namespace rpc::dpdk
