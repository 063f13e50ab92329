// Takes the place of driver.cc in a library that loads this transport as a module.
#include "transports/dpdk/driver.h"
#include "transports/dpdk/settings.h"
#include "transports/module/module.h"

namespace rpc::dpdk {
namespace {
constexpr module::Export kDriver{"dpdk", "dpdk", "librpc_dpdk_driver"};
}

TransportDriver driver() { return module::lazy_driver<kDriver>(setting::kAll); }

}  // namespace rpc::dpdk
