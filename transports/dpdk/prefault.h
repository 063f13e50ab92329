// Takes the page faults of shared memory ahead of its use.
#pragma once

namespace rpc::dpdk {

/// Faults in this process's mappings of `file`, unless they are large. It is only a hint, and
/// kernels before 5.14 ignore it.
void prefault_mappings_of(int file);

}  // namespace rpc::dpdk
