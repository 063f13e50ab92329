// The launchers that take part in runs: this one alone, those of a host list, or MPI's ranks.
#pragma once

#include <memory>
#include <vector>

#include "benchmarks/rpc-bench/cluster/link.h"
#include "benchmarks/rpc-bench/config/process_list.h"

namespace rpc::bench {

struct Cluster {
  enum class Kind : std::uint8_t { kThisMachine, kHostList, kMpi };

  /// Keeps MPI initialized. It comes first, so that it is destroyed after the links.
  std::shared_ptr<void> runtime = {};
  Kind kind = Kind::kThisMachine;
  int self = 0;
  int size = 1;
  /// Indexed by process. Process 0 has a link to every other, and the others only to process 0.
  std::vector<std::unique_ptr<Link>> links = {};
  std::vector<ListedProcess> listed = {};

  bool is_local() const { return kind == Kind::kThisMachine; }
};

/// Chooses the kind of cluster from the flags and the environment, and starts MPI if it is needed.
Cluster find_cluster(const Config& config);

/// Links the launchers of a host list, which may start in any order. Each must come from its listed
/// address, and hold a key of `key_file` if there is one. Throws if one is missing.
void join_host_list(Cluster& cluster, const Config& config);

/// Starts MPI, and fills in the rank, the size and the links.
void join_mpi(Cluster& cluster);

}  // namespace rpc::bench
