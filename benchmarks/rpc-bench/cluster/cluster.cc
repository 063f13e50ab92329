#include "benchmarks/rpc-bench/cluster/cluster.h"

#include <cstdlib>
#include <string_view>

namespace rpc::bench {
namespace {

// Open MPI, MPICH and Slurm each say how many ranks there are in their own way.
bool is_one_of_several_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* size = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): one thread so far.
    if (size != nullptr) return std::string_view(size) != "1";
  }
  return false;
}

}  // namespace

Cluster find_cluster(const Config& config) {
  Cluster cluster{.listed = read_process_list(config)};
  const auto listed = static_cast<int>(cluster.listed.size());
  if (config.is_given("process_id")) {
    if (listed == 0) throw BadUsage("--process_id needs --hosts or --process_file");
    cluster.kind = Cluster::Kind::kHostList;
    cluster.self = config.count("process_id");
    cluster.size = config.is_given("num_processes") ? config.count("num_processes") : listed;
    if (cluster.self >= cluster.size) {
      throw BadUsage("--process_id must be below {}, the number of processes", cluster.size);
    }
  } else if (is_one_of_several_ranks()) {
    join_mpi(cluster);
  } else if (listed > 0) {
    throw BadUsage("--{} needs --process_id", config.is_given("hosts") ? "hosts" : "process_file");
  }
  if (listed > 0 && listed < cluster.size) {
    throw BadUsage("--num_processes is {}, but only {} are listed", cluster.size, listed);
  }
  return cluster;
}

#ifndef RPC_BENCH_HAS_MPI
void join_mpi(Cluster& /*cluster*/) {
  throw std::runtime_error(
      "this rpc-bench was built without MPI: install libopenmpi-dev and build it again, or give "
      "each process --process_id and --hosts");
}
#endif

}  // namespace rpc::bench
