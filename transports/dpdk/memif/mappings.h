// Finds the shared memory that the memif PMD has mapped.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace rpc::dpdk {

/// This process's mappings of `file`. The PMD does not expose them, so they are read from /proc.
std::vector<std::span<std::byte>> mappings_of(int file);

}  // namespace rpc::dpdk
