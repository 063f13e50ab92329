#include "transports/dpdk/nic_drivers.h"

#include <rte_eal.h>

#include <algorithm>

namespace rpc::dpdk {

// These NICs write descriptors back early only while INTENA or WB_ON_ITR is set. i40e sets neither
// when it disables an interrupt. iavf and its copy in ice_dcf start with neither, and although they
// set WB_ON_ITR on disabling, a function of a 700-series NIC may lack it. ice itself is safe.
bool holds_back_frames_with_interrupts(std::string_view driver) {
  return driver == "net_i40e" || driver == "net_iavf" || driver == "net_ice_dcf";
}

std::uint16_t max_queue_pairs(const rte_eth_dev_info& info) {
  const std::uint16_t reported = std::min(info.max_rx_queues, info.max_tx_queues);
  if (std::string_view(info.driver_name) != "net_tap") return reported;
  // On start, tap puts two descriptors per queue pair in one message, with no bounds check.
  return std::min<std::uint16_t>(reported, RTE_MP_MAX_FD_NUM / 2);
}

bool reattaches_to_set_mtu(std::string_view driver) { return driver == "net_netvsc"; }

bool has_vector_transmit(std::string_view driver, std::uint64_t offloads) {
  if (driver == "net_ice" || (driver == "net_iavf" && kIavfVectorizesChecksums)) {
    return (offloads & ~kChecksumOffloads) == 0;
  }
  return offloads == 0 && (driver == "net_iavf" || driver == "net_i40e" || driver == "net_ixgbe" ||
                           driver == "net_ixgbe_vf" || driver == "net_bnxt");
}

}  // namespace rpc::dpdk
