// Quirks of PMDs that ethdev has no query for, taken from their source code.
#pragma once

#include <rte_ethdev.h>
#include <rte_version.h>

#include <cstdint>
#include <string_view>

namespace rpc::dpdk {

inline constexpr std::uint64_t kChecksumOffloads =
    RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;

/// Before 23.07, iavf vectorizes checksum offload only with AVX-512, which is off by default.
inline constexpr bool kIavfVectorizesChecksums = RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0);

/// Whether a queue with a disabled receive interrupt may write its descriptors back only once a
/// cache line of them is full. A single frame is then delayed until others arrive.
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
