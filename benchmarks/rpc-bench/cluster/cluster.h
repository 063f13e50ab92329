// The launchers that take part in runs: this one alone, those of a host list, or MPI's ranks.
#pragma once

#include <memory>
#include <vector>

#include "benchmarks/rpc-bench/cluster/link.h"
#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/config/process_list.h"

namespace rpc::bench {

struct Cluster {
  enum class Kind : std::uint8_t { kThisMachine, kHostList, kMpi };

  /// Lives until the links have gone.
  std::shared_ptr<void> runtime = {};
  Kind kind = Kind::kThisMachine;
  int self = 0;
  int size = 1;
  /// By process. Process 0 has one to each other, and each other has one to process 0.
  std::vector<std::unique_ptr<Link>> links = {};
  std::vector<ListedProcess> listed = {};

  /// Whether this launcher writes a report.
  bool reports() const { return self == 0 || kind == Kind::kHostList; }
};

/// Finds out which kind the flags and the environment ask for, and starts MPI if it is that.
Cluster find_cluster(const Config& config);

/// Links the launchers of a host list, which may start in any order. Each must come from its listed
/// address, and hold a key of `key_file` if there is one. Throws if one is missing.
void join_host_list(Cluster& cluster, const Config& config);

/// Starts MPI, and fills in the rank, the size and the links.
void join_mpi(Cluster& cluster);

}  // namespace rpc::bench
