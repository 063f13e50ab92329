// Takes the place of open.cc in the dpdk module.
#include "transports/dpdk/memif/open.h"
#include "transports/module/module.h"

namespace rpc::dpdk {

absl::StatusOr<std::shared_ptr<Network>> open_memif(const Config& config) {
  const auto open = module::find<decltype(open_memif)>({"memif", "memif", "librpc_open_memif"});
  if (!open.ok()) return open.status();
  return (*open)(config);
}

}  // namespace rpc::dpdk
