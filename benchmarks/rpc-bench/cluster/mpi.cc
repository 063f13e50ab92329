// Links between MPI ranks.
#include <mpi.h>

#include <chrono>
#include <exception>
#include <thread>

#include "benchmarks/rpc-bench/cluster/cluster.h"
#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {
namespace {

// MPI_Wait spins, which would take a CPU from the ranks that are still measuring, so this sleeps.
// After an interrupt it waits a few seconds more, because mpirun kills every rank as soon as one
// exits, and rank 0 still has to write the report.
bool completes(MPI_Request request) {
  using namespace std::chrono_literals;
  constexpr auto kPause = 10ms;
  for (std::chrono::milliseconds grace = 5s; grace > 0ms;) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done != 0) return true;
    std::this_thread::sleep_for(kPause);
    if (was_interrupted) grace -= kPause;
  }
  return false;
}

// After an exception this skips MPI_Finalize on purpose, so that mpirun ends the other ranks.
void leave_mpi(void* /*nothing*/) {
  if (std::uncaught_exceptions() > 0) return;
  MPI_Request everyone = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &everyone);
  if (completes(everyone)) MPI_Finalize();
}

class MpiLink : public Link {
 public:
  explicit MpiLink(int rank) : rank_(rank) {}

  void send(const Message& message) override {
    const std::string text = encode(message);
    MPI_Send(text.data(), static_cast<int>(text.size()), MPI_CHAR, rank_, 0, MPI_COMM_WORLD);
  }

  std::optional<Message> receive() override {
    int has_come = 0;
    MPI_Status status;
    MPI_Iprobe(rank_, 0, MPI_COMM_WORLD, &has_come, &status);
    if (has_come == 0) return std::nullopt;
    int size = 0;
    MPI_Get_count(&status, MPI_CHAR, &size);
    std::string text(static_cast<std::size_t>(size), '\0');
    MPI_Recv(text.data(), size, MPI_CHAR, rank_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return decode(text);
  }

  int fd() const override { return -1; }

 private:
  int rank_;
};

}  // namespace

void join_mpi(Cluster& cluster) {
  MPI_Init(nullptr, nullptr);
  cluster.runtime = {nullptr, leave_mpi};
  cluster.kind = Cluster::Kind::kMpi;
  MPI_Comm_rank(MPI_COMM_WORLD, &cluster.self);
  MPI_Comm_size(MPI_COMM_WORLD, &cluster.size);
  if (cluster.size == 1) {
    throw std::runtime_error(
        "several tasks were started, but MPI sees one rank: start them with this MPI's own mpirun, "
        "or give srun an --mpi type that it supports");
  }
  cluster.links.resize(cluster.size);
  for (int rank = 0; rank < cluster.size; ++rank) {
    if ((rank == 0) != (cluster.self == 0)) cluster.links[rank] = std::make_unique<MpiLink>(rank);
  }
}

}  // namespace rpc::bench
