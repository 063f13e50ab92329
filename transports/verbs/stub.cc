// Takes the place of driver.cc in a library that loads this transport as a module.
#include "transports/module/module.h"
#include "transports/verbs/driver.h"
#include "transports/verbs/settings.h"

namespace rpc::verbs {
namespace {
constexpr module::Export kRoce{"roce", "verbs", "librpc_roce_driver"};
constexpr module::Export kInfiniband{"infiniband", "verbs", "librpc_infiniband_driver"};
}  // namespace

TransportDriver roce_driver() { return module::lazy_driver<kRoce>(setting::kAll); }
TransportDriver infiniband_driver() { return module::lazy_driver<kInfiniband>(setting::kAll); }

}  // namespace rpc::verbs
