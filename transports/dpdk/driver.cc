#include "transports/dpdk/driver.h"

#include <rte_version.h>

#include "librpc/diagnostics.h"
#include "transports/dpdk/config.h"
#include "transports/dpdk/pci.h"
#include "transports/dpdk/transport.h"

namespace rpc::dpdk {
namespace {

// The memif device needs nothing of the host, so the transport can always run.
TransportSurvey survey() {
  TransportSurvey result{.facts = {{"version", std::string(rte_version())}}};
  result.devices.push_back({.name = std::string(kLocalDevice),
                            .facts = {{"state", std::string("up")},
                                      {"driver", std::string("net_memif")},
                                      {"reaches", std::string("processes of this machine")}}});
  for (const PciDevice& device : list_pci_devices()) result.devices.push_back(device.survey());
  return result;
}

absl::StatusOr<std::unique_ptr<Transport>> open_here(std::string_view address, Settings& settings) {
  return open_transport(address, settings, list_pci_devices());
}

}  // namespace

TransportDriver driver() {
  return {.name = "dpdk", .settings = setting::kAll, .open = open_here, .survey = survey};
}

// stub.cc looks this symbol up when it loads the module.
extern "C" LIBRPC_API const auto librpc_dpdk_driver = &driver;

}  // namespace rpc::dpdk
